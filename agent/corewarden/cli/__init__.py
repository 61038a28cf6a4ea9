"""The commands. Each imports its module only when it runs, so that none pays for another's libraries."""

import gc
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from corewarden import __version__
from corewarden.cli.options import OUTPUT, SETTINGS, Flag, host_folder, label, node_name, settings_from
from corewarden.export.terminal import printable
from corewarden.model.errors import CorewardenError
from corewarden.model.policy import CpuOption
from corewarden.settings import OneOf, SomeOf, address, namespaced_name, period

_SAVED_FILES = (
    Flag(
        "snapshot", str, None, "From `corewarden snapshot`. No node is read. `-` is standard input.", "FILE"
    ),
    Flag("cpu_state", str, None, "A saved `cpu_manager_state`. With `--pods`, no node is read.", "FILE"),
    Flag("memory_state", str, None, "A saved `memory_manager_state`.", "FILE"),
    Flag(
        "pods",
        str,
        None,
        "From `kubectl get pods -A -o json`, `-o yaml` or `cluster-info dump`. `-` is standard input. "
        "Alone, it shows rejections and risks.",
        "FILE",
    ),
)
_SELECTOR = Flag("selector", str, "", "Only the nodes with these labels.", "LABELS", "-l")
_KUBECONFIG = Flag("kubeconfig", Path, None, "Unset, `$KUBECONFIG` or `~/.kube/config`.", "FILE")
_CONTEXT = Flag("context", str, "", "Unset, the current one.", "NAME")
_AGENTS = (
    _CONTEXT,
    Flag("namespace", label, None, "Where agents are believed. Unset, `corewarden`.", "NAME", "-n"),
    Flag("timeout", period, None, "For each agent. Unset, 20s.", "DURATION"),
)
_NODE = Flag(
    "node", node_name, None, "Ask this node's agent, from anywhere. Unset, read this machine.", "NAME"
)
_MANIFESTS = click.Argument(["files"], nargs=-1, required=True)
_SNAPSHOTS = click.Option(
    ["--snapshot"],
    multiple=True,
    metavar="FILE",
    help="A node's, in place of the agents. It may be repeated.",
)
_CONFIG_TO_COME = Flag(
    "kubelet_config", str, None, "kubelet's configuration file to come. Unset, the one on each node.", "FILE"
)
_CLUSTER = (
    Flag(
        "from",
        OneOf(["agents", "probe", "specs"]),
        None,
        "Ask the agents, run a pod on each node, or only read pods' specs. "
        "Unset, agents where they run and specs elsewhere.",
    ),
    _SELECTOR,
    _KUBECONFIG,
    _CONTEXT,
    Flag(
        "namespace",
        label,
        None,
        "Where agents are believed (unset, `corewarden`) and probes run (unset, the context's).",
        "NAME",
        "-n",
    ),
    Flag("image", str, "busybox:1.37", "For probes: any with `sh`.", "IMAGE"),
    Flag("kubelet_dir", host_folder, "/var/lib/kubelet", "For probes: kubelet's root folder.", "PATH"),
    Flag("timeout", period, None, "For each node. Unset, 20s for an agent and 2m for a probe.", "DURATION"),
)
_SKIP_IF_STATIC = Flag(
    "skip_if_static", click.BOOL, "false", "Under kubelet's `static` policy with no shield, exit 0, not 2."
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, message="corewarden %(version)s")
def commands() -> None:
    """Keeps Kubernetes' exclusive CPUs accounted for."""


@commands.command("run", params=[*SETTINGS.values()])
def _run(**values: Any) -> int:
    """Run the agent. SIGTERM stops it, and leaves in place whatever the next agent will keep."""
    gc.disable()  # Collections would delay the start, and so NRI, by a tenth. `run` turns them on again.
    from corewarden.linux import heap

    heap.keep_small()
    from corewarden.cli.run import run

    return run(settings_from(values))


@commands.command("check", params=[*_SAVED_FILES, OUTPUT, *SETTINGS.values()])
def _check(output: str, **values: Any) -> int:
    """Audit once, live or from files. Exits 0 if clean, 1 on findings, 2 if it cannot tell."""
    from corewarden.cli.check import check

    files = {flag.name: values.pop(flag.name) for flag in _SAVED_FILES}
    # Saved files seldom come from this machine, so its host name is no default for them.
    return check(settings_from(values, this_node=not any(files.values())), **files, output=output)


@commands.command("cluster", params=[*_CLUSTER, OUTPUT])
def _cluster(**values: Any) -> int:
    """Audit every node at once, with nothing deployed or through the agents. Exits as `check` does."""
    from corewarden.cli.cluster import cluster

    return cluster(source=values.pop("from"), **values)


@commands.command("snapshot", params=[_NODE, *_AGENTS, *SETTINGS.values()])
def _snapshot(node: str | None, **values: Any) -> int:
    """Print a node's state as JSON, for a ticket, `check` or `fit`. It holds no secret."""
    from corewarden.cli.snapshot import of_this_node, through_agent

    agents = {flag.name: values.pop(flag.name) for flag in _AGENTS}
    if node:
        return through_agent(node, kubeconfig=values["kubeconfig"], **agents)
    return of_this_node(settings_from(values))


@commands.command("fit", params=[_MANIFESTS, _SNAPSHOTS, _SELECTOR, _KUBECONFIG, *_AGENTS, OUTPUT])
def _fit(**values: Any) -> int:
    """Would kubelet admit these manifests' pods, and on which CPUs? Exits 1 if not, 2 if it cannot tell."""
    from corewarden.cli.fit import fit

    return fit(**values)


@commands.command("preflight", params=[_CONFIG_TO_COME, _SNAPSHOTS, _SELECTOR, _KUBECONFIG, *_AGENTS, OUTPUT])
def _preflight(**values: Any) -> int:
    """Would kubelet start, and which pods would it end? Exits 1 if not or if any, 2 if it cannot tell."""
    from corewarden.cli.preflight import preflight

    return preflight(**values)


@commands.command(
    "lint",
    params=[
        _MANIFESTS,
        OUTPUT,
        Flag("cpu_policy_options", SomeOf(CpuOption), "", "As kubelet's on the nodes that will run them."),
        Flag("threads_per_core", click.IntRange(1, 64), "2", "Of those nodes, for `full-pcpus-only`.", "N"),
        # This is not a Flag, because a Flag would take the first file for its value.
        click.Option(
            ["--skip-other-files"], is_flag=True, help="Pass over named files that are no manifests."
        ),
    ],
)
def _lint(**values: Any) -> int:
    """Check manifests, folders or `-` for leaks, lost pinning and rejections. Exits as `check` does."""
    from corewarden.cli.lint import lint

    return lint(**values)


@commands.command("release", params=[_SKIP_IF_STATIC, *SETTINGS.values()])
def _release(skip_if_static: bool, **values: Any) -> int:
    """Undo the shield and manage mode: put back what was found, and unpin every container."""
    from corewarden.cli.release import release

    return release(settings_from(values), skip_if_static=skip_if_static)


@commands.command(
    "await-uninstall",
    params=[
        Flag("daemon_set", namespaced_name, "corewarden/corewarden", "The deleted one.", "NAMESPACE/NAME"),
        Flag("selector", str, "app.kubernetes.io/name=corewarden", "The labels of its pods.", "LABELS"),
        SETTINGS["kubeconfig"],
        Flag("timeout", period, "2m", "For all nodes together.", "DURATION"),
    ],
)
def _await_uninstall(**values: Any) -> int:
    """The chart's hook: wait for the agents to put their nodes back, and name the nodes that were missed."""
    from corewarden.cli.uninstall import await_uninstall

    return await_uninstall(**values)


@commands.command(
    "demo",
    params=[
        Flag("serve", click.BOOL, "false", "Stay up for scraping."),
        Flag("listen", address, "127.0.0.1:9770", "Where to serve.", "[HOST]:PORT"),
    ],
)
def _demo(serve: bool, listen: tuple[str, int]) -> int:
    """Show a leak and its cure on a simulated node."""
    from corewarden.demo.story import demo

    return demo(serve=serve, listen=listen)


def kubectl_plugin() -> int:
    return main(name="kubectl corewarden")


def main(argv: Sequence[str] | None = None, name: str = "corewarden") -> int:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # gRPC's own log lines are not JSON.
    try:
        # click's own main() is avoided: on Ctrl-C or a closed pipe it exits with 1, which means "findings".
        with commands.make_context(name, list(sys.argv[1:] if argv is None else argv)) as context:
            return int(commands.invoke(context))
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.exceptions.NoArgsIsHelpError as usage:
        usage.show()
        return 2
    except (CorewardenError, click.ClickException) as error:
        why = error.format_message() if isinstance(error, click.ClickException) else str(error)
        print(f"corewarden: {printable(why)}", file=sys.stderr)
        return 2
    except MemoryError:
        print("corewarden: out of memory. Allow it more, or give it less to read.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # Otherwise the flush at exit would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
