"""`corewarden demo`: a Deployment's pods are rejected, audit mode gives the cause, and the cures follow."""

import json
import os
import shlex
import signal
import sys
import textwrap
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace

from corewarden.demo.scenario import GRACE, Scrape, Stage, stage
from corewarden.demo.sim.manifest import Manifest, app, best_effort, guaranteed, init
from corewarden.demo.sim.node import NODE_NAME
from corewarden.demo.sim.pod import SimPod
from corewarden.export import logs
from corewarden.export.http import Server
from corewarden.export.terminal import cpu_map, findings_text, paragraph
from corewarden.fleet.eligibility import Constraints
from corewarden.fleet.fit import Ask, Fitter, WorkloadFit
from corewarden.fleet.fitoutput import as_text
from corewarden.fleet.states import CollectedNode
from corewarden.formats.podjson import parse_template
from corewarden.formats.quantity import parse_millis
from corewarden.model.pods import Workload
from corewarden.model.report import Report
from corewarden.pods.pinned import pools
from corewarden.settings import Mode, Repair

WEB = best_effort("web")
DB = guaranteed("db", init("warm", 4), app("app", 1), deployment="db")
CACHE = guaranteed("cache", app("app", 3), deployment="cache")
API = guaranteed("api", app("app", 1), deployment="api")
_RETRIES = 2
_FENCING = {"repair": frozenset([Repair.REJECTIONS]), "fence_image": "sleep", "fence_namespace": "corewarden"}
_GAUGES = "rejected_pods", "leaked_exclusive_cpus", "pod_leaked_exclusive_cpus", "unaccounted_exclusive_cpus"


def demo(*, serve: bool, listen: tuple[str, int]) -> int:
    logs.configure("critical", "json")
    # Each signal unwinds as Ctrl-C does, which removes the node's folder. Under nohup, SIGHUP stays ignored.
    stops = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        stops.append(signal.SIGHUP)
    for number in stops:
        signal.signal(number, signal.default_int_handler)
    with ExitStack() as stack:
        leaking = stack.enter_context(stage(Mode.AUDIT))
        agent = leaking.agent
        probes = {"/healthz": agent.stalled, "/readyz": agent.unready}
        # The server starts before the story, so that a port in use fails at once.
        server = (
            stack.enter_context(closing(Server([listen], agent.metrics.registry, probes))) if serve else None
        )
        _introduce(leaking)
        before, command = _under_kubelet(leaking)
        with stage(Mode.AUDIT, **_FENCING) as fenced:
            _with_a_fence(fenced)
        with stage(Mode.AUDIT) as patched:
            cured = _with_the_patch(patched, command)
        with stage(Mode.MANAGE) as managed:
            after = _under_corewarden(managed)
        _compare({"kubelet static": before, "with the patch": cured, "manage mode": after})
        if server is None:
            _say("To scrape the leaking node yourself: corewarden demo --serve")
            return 0
        for number in stops:
            signal.signal(number, lambda *_: agent.stop())
        host = f"[{listen[0]}]" if ":" in listen[0] else listen[0] or "127.0.0.1"
        _say("The leaking node stays up until you press Ctrl-C. Try:")
        _show(f"  curl -s http://{host}:{server.port}/metrics | grep leaked")
        agent.run_forever()
    return 0


def _introduce(on: Stage) -> None:
    machine = on.node.machine
    _say(
        f"The real agent, on a simulated node: {len(machine.online)} CPUs on {len(machine.nodes)} NUMA "
        f"nodes, with CPU {on.node.kubelet.cpu.reserved} reserved. Nothing on this machine is pinned. "
        f"Each metric is scraped from the agent's /metrics; its grace period is cut to {GRACE:g} s."
    )


def _under_kubelet(on: Stage) -> tuple[Mapping[str, str], str]:
    """Plays the story under kubelet. Returns its figures, and the command that the finding offers."""
    _heading("1. Rejection: a Deployment's pods fail, though they fit")
    _say(
        "kubelet has its static CPU policy. The scheduler counts 4 CPUs for db and 3 for cache, and the node "
        "has 7 to give, so it places both. Each cache pod fails, and its Deployment makes another."
    )
    pods = [on.run(manifest) for manifest in (WEB, DB, CACHE)]
    _pods(pods + [on.run(replace(CACHE, name=f"{CACHE.name}-{n + 2}")) for n in range(_RETRIES)])

    _heading("2. Cause: audit mode names the pod at fault")
    report = on.outlast_grace()
    _map(report)
    _show(findings_text(report.audit.unusual, colour=_colour()))
    _say("Prometheus gets the same, and can alert on it:")
    command = next(finding.command for finding in report.audit.unusual if finding.kind == "pod_rejected")
    figures = _figures(on.scrape(), pods)
    _say("`corewarden fit` tells beforehand whether a workload will be admitted, and on which CPUs:")
    _fit(report, (CACHE, 1), (API, 3))
    return figures, command


def _fit(report: Report, *workloads: tuple[Manifest, int]) -> None:
    asks = []
    for manifest, replicas in workloads:
        workload = Workload("Deployment", manifest.deployment, "apps")
        pod = parse_template({"spec": manifest.spec()}, manifest.namespace, workload)
        asks.append(Ask(pod, replicas, Constraints()))
    state = report.node_state
    answers = Fitter(asks, in_full=False).judge(CollectedNode(NODE_NAME, state.node, state))
    _show(as_text([WorkloadFit(ask, [answer]) for ask, answer in zip(asks, answers, strict=True)]))


def _with_a_fence(on: Stage) -> None:
    _heading("3. First aid: a fence ends the loop")
    _say(
        "With --repair rejections, the agent answers the first rejection with a tiny pod whose anti-affinity "
        "keeps cache off the node. cache's next pod waits for a node, and another workload still starts:"
    )
    db, failed = on.run(DB), on.run(CACHE)
    on.await_fences(1)
    waiting, api = on.run(replace(CACHE, name="cache-2")), on.run(API)
    _pods([db, failed, waiting, api])
    _gauges(on.scrape(), ["fenced_workloads"])
    _say("When db is deleted, cache fits. The fence goes, and the waiting pod runs:")
    on.follow(db.delete())
    on.await_fences(0)
    waiting.schedule()
    _pods([on.follow(waiting), api])


def _with_the_patch(on: Stage, command: str) -> Mapping[str, str]:
    _heading("4. Cure: the same kubelet, after that kubectl patch")
    _say("db's init container now runs in the shared pool, so it has nothing to keep. cache gets its CPUs:")
    pods = [on.run(manifest) for manifest in (WEB, _patched(DB, command), CACHE)]
    _pods(pods)
    _say(
        "`corewarden lint` asks for this change before a merge, and the chart's admission.initLeak=fix makes "
        "it at the apiserver."
    )
    return _outcome(on, pods)


def _patched(manifest: Manifest, command: str) -> Manifest:
    words = shlex.split(command)
    changed = json.loads(words[words.index("-p") + 1])["spec"]["template"]["spec"]["initContainers"]
    millis = {each["name"]: parse_millis(each["resources"]["limits"]["cpu"]) for each in changed}
    members = tuple(replace(m, millis=millis.get(m.name, m.millis)) for m in manifest.members)
    return replace(manifest, members=members)


def _under_corewarden(on: Stage) -> Mapping[str, str]:
    _heading("5. Or manage mode runs the pods unchanged")
    _say("Now kubelet's policy is none, and the agent pins. db's init container only borrows its CPUs:")
    web, db = on.run(WEB), on.run(DB, until="warm")
    _pods([web, db])
    _say("When it has finished, the app keeps one and the rest are shared again. cache gets its CPUs:")
    pods = [web, on.follow(db), on.run(CACHE)]
    _pods(pods)
    return _outcome(on, pods)


def _outcome(on: Stage, pods: list[SimPod]) -> Mapping[str, str]:
    report = on.outlast_grace()
    _map(report)
    if report.audit.unusual:
        _show(findings_text(report.audit.unusual, colour=_colour()))
    return _figures(on.scrape(), pods)


def _pods(pods: list[SimPod]) -> None:
    lines = [f"  {'POD':<9}{'CPUS ASKED FOR':<24}{'STATUS':<27}RUNS ON"]
    for pod in pods:
        name = pod.manifest.name
        status = pod.reason or (pod.phase if pod.initialized else "Init")
        painted = _paint(f"{status:<27}", "1;31" if pod.reason else "")
        cpus = " ".join(str(pod.cpus(container)) for container in pod.running())
        lines.append(f"  {name:<9}{_asks(pod.manifest):<24}{painted}{cpus or '-'}")
    _show("\n".join(lines))


def _asks(manifest: Manifest) -> str:
    amounts = [manifest.resources(member).get("requests", {}).get("cpu") for member in manifest.members]
    return " for init, then ".join(filter(None, amounts)) or "no CPUs of its own"


def _map(report: Report) -> None:
    _show(cpu_map(pools(report.node_state, report.audit) or {}, report.node_state.topology, colour=_colour()))


def _gauges(scrape: Scrape, names: Iterable[str]) -> None:
    lines = []
    for name in names:
        for sample in scrape.series(name):
            labels = ",".join(f'{label}="{value}"' for label, value in sample.labels.items())
            line = f"{sample.name}{f'{{{labels}}}' if labels else ''} {sample.value:g}"
            lines.append(_paint(line, "1" if sample.value else ""))
    _show(textwrap.indent("\n".join(lines), "  "))


def _figures(scrape: Scrape, pods: list[SimPod]) -> Mapping[str, str]:
    """Shows the gauges, and returns this node's column of the comparison."""
    _gauges(scrape, _GAUGES)
    return {
        "Pods running": f"{sum(pod.phase == 'Running' for pod in pods)} of {len(pods)}",
        "Leaked CPUs": scrape.total("leaked_exclusive_cpus"),
        "Unaccounted CPUs": scrape.total("unaccounted_exclusive_cpus"),
    }


def _compare(columns: Mapping[str, Mapping[str, str]]) -> None:
    _heading("Side by side")
    names = next(iter(columns.values()))
    rows = [("", *columns), *((name, *(column[name] for column in columns.values())) for name in names)]
    _show("\n".join(f"  {name:<18}{''.join(f'{cell:>18}' for cell in cells)}" for name, *cells in rows))


def _heading(text: str) -> None:
    _show(f"\n{_paint(text, '1')}\n{'-' * len(text)}")


def _say(text: str) -> None:
    _show(paragraph(text))


def _show(block: str) -> None:
    print(block, end="\n\n", flush=True)


def _paint(text: str, style: str) -> str:
    return f"\x1b[{style}m{text}\x1b[0m" if style and _colour() else text


def _colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
