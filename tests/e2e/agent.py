"""The agent under test, as a systemd unit in the guest."""

import json
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from tests.e2e.node import NAME, Node
from tests.e2e.pods import Manifest
from tests.e2e.waiting import until

KEEP = os.environ.get("LAB_KEEP") == "1"  # use a lab that is up, and leave it so
UNIT = "corewarden"
STATE_DIR = "/var/lib/corewarden"
INTERVAL, GRACE = 2, 5
COMMON = ("--node-name", NAME, "--kubeconfig", "/etc/kubernetes/kubeconfig")
QUICK = ("--interval", f"{INTERVAL}s", "--grace", f"{GRACE}s")
MANAGE = ("--mode", "manage", "--reserved-cpus", "0")
NO_NRI = ("--nri-socket", "off")
# The defaults, for where the agent must outwait, or is compared with, kubelet's own 10 s tick.
USUAL_GRACE = ("--grace", "30s")
USUAL_INTERVAL = ("--interval", "10s")
USUAL = {"cpu_exposed", "cpu_throttled"}

_TRACE = """set -e; cd /sys/kernel/tracing; : >trace; echo 1 >options/event-fork
ls /proc/{pid}/task >set_event_pid; cd events/syscalls; echo 'flags & 3' >sys_enter_openat/filter
for call in sys_enter_{{openat,mkdir*,rmdir,unlink*,rename*}}; do echo 1 >$call/enable; done"""
_UNTRACE = "cd /sys/kernel/tracing; : >set_event; sed '/^#/d' trace"


@dataclass(frozen=True)
class Scrape:
    samples: tuple[Sample, ...]

    def select(self, name: str, **labels: str) -> list[Sample]:
        name = f"corewarden_{name}"
        return [s for s in self.samples if s.name == name and labels.items() <= s.labels.items()]

    def total(self, name: str, **labels: str) -> float | None:
        """The sum of the matching series; None if there is none, which is not 0."""
        found = self.select(name, **labels)
        return sum(s.value for s in found) if found else None

    def by(self, name: str, label: str, **labels: str) -> dict[str, float]:
        return {s.labels[label]: s.value for s in self.select(name, **labels)}

    @property
    def findings(self) -> set[str]:
        """The kinds that are open, but for those that are usual on a healthy node."""
        return {s.labels["kind"] for s in self.select("findings") if s.value} - USUAL

    @property
    def warnings(self) -> set[str]:
        graded = (s for s in self.select("findings") if s.labels["severity"] != "info")
        return {s.labels["kind"] for s in graded if s.value}

    @property
    def time(self) -> float:
        """When the last pass ended, by the guest's clock."""
        return self.total("last_reconcile_timestamp_seconds") or 0


class Agent:
    def __init__(self, node: Node) -> None:
        self.node = node
        self.flags: tuple[str, ...] | None = None

    def install(self) -> None:
        """Have an empty node, with the work tree's code on it and no agent running."""
        if not (KEEP and self.node.is_up()):
            self.node.boot()
        self.remove()
        self.node.clear()
        self.node.lab("sync")

    def run(self, *flags: str, policy: str, memory: str = "None") -> None:
        """Have an agent with these flags, ready, beside a kubelet with these policies.

        A start is slow under emulation, so the last scenario's agent stays if it is the same."""
        if self.flags != flags or self.node.cpu_state()["policyName"] != policy:
            self.remove()
        self.node.use_policy(policy, memory)
        if self.flags is None:
            self.start(*flags)

    def start(self, *flags: str) -> None:
        self.launch(*flags)
        self.await_ready()

    def launch(self, *flags: str) -> None:
        self.flags = flags
        self.node.sh(f"systemd-run -q --collect --unit {UNIT} {_command('run', *QUICK, *flags)}")

    def await_ready(self) -> None:
        def ready() -> bool:
            if not self.pid():
                raise RuntimeError("the agent exited")
            return bool(_fetch("/readyz"))

        until("the agent to be ready", ready)

    def await_nri(self) -> None:
        until("the NRI plugin to connect", lambda: self.scrape().total("source_up", source="nri") == 1)

    def pid(self) -> int:
        return int(self.node.sh(f"systemctl show -P MainPID {UNIT}"))

    def stop(self) -> None:
        self.flags = None
        self.node.sh(f"systemctl stop {UNIT}", check=False)

    def kill(self) -> None:
        self.node.sh(f"kill -9 {self.pid()}")
        self.stop()

    def remove(self) -> None:
        """Ends the agent and forgets its state, after a release if its shield still holds anything."""
        self.stop()
        if self.node.sh(f"grep -ls found {STATE_DIR}/shield.json", check=False):
            self.command("release")
        self.node.sh(f"rm -rf {STATE_DIR}")

    def command(self, *args: str) -> tuple[int, str, str]:
        """Run a command that ends: its exit code, output and errors."""
        script = f"timeout 180 {_command(*args)} 2>/tmp/errors; printf '\\0%d\\0' $?; cat /tmp/errors"
        output, code, errors = self.node.sh(script).split("\0")
        return int(code), output, errors

    def report(self) -> Manifest:
        """Asked from inside the guest, since the forwarded port does not arrive on its loopback."""
        return json.loads(self.node.sh("curl -fsS 127.0.0.1:9770/report"))

    def check(self, *flags: str) -> tuple[int, Manifest]:
        code, output, errors = self.command("check", "--output", "json", *flags)
        assert output, errors
        report = json.loads(output)
        return code, report | {"findings": [f for f in report["findings"] if f["kind"] not in USUAL]}

    def scrape(self) -> Scrape:
        families = text_string_to_metric_families(_fetch("/metrics"))
        return Scrape(tuple(sample for family in families for sample in family.samples))

    def alive(self) -> bool:
        return bool(_fetch("/healthz"))

    def passes(self, seconds: float = GRACE + 2 * INTERVAL) -> Iterator[Scrape]:
        """A scrape of each pass, by default for long enough that a finding would have opened."""
        began = seen = self.scrape().time
        while seen < began + seconds:
            scrape = self._pass_after(seen)
            seen = scrape.time
            yield scrape

    def next_pass(self) -> Scrape:
        return self._pass_after(self.scrape().time)

    def settle(self) -> Scrape:
        return list(self.passes())[-1]

    @contextmanager
    def file_writes(self) -> Iterator[list[str]]:
        """The agent's system calls that open a file for writing or change a folder, traced by the kernel."""
        calls: list[str] = []
        self.node.sh(_TRACE.format(pid=self.pid()))
        try:
            yield calls
        finally:
            calls += self.node.sh(_UNTRACE).splitlines()

    def _pass_after(self, time: float) -> Scrape:
        return until("another pass", lambda: scrape if (scrape := self.scrape()).time > time else None)


def _command(name: str, *flags: str) -> str:
    return shlex.join(("python3", "-m", "corewarden", name, *COMMON, *flags))


def _fetch(path: str) -> str:
    connection = HTTPConnection("127.0.0.1", 9770, timeout=30)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        body = response.read().decode()
    except (OSError, HTTPException) as error:
        raise AssertionError(f"GET {path}: {error!r}") from None
    finally:
        connection.close()
    assert response.status == 200, f"GET {path}: {response.status} {body}"
    return body or "ok"
