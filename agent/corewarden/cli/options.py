"""The command line's grammar. Each flag falls back on its COREWARDEN_* variable."""

import argparse
import os
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from corewarden import __version__
from corewarden import settings as config
from corewarden.allocate.cpus import check_options
from corewarden.model.cpuset import CpuSet
from corewarden.model.errors import InputError
from corewarden.model.policy import CpuOption, Scope, TopologyPolicy
from corewarden.settings import MemoryPolicy, Mode, Repair, Settings


@dataclass(frozen=True, slots=True)
class Flag:
    name: str
    value: str  # for the help; empty for a switch, which may stand alone
    parse: Callable[[str], Any]
    meaning: str

    @property
    def field(self) -> str:
        return self.name.replace("-", "_")

    @property
    def variable(self) -> str:
        return f"COREWARDEN_{self.field.upper()}"


_LISTEN = Flag("listen", "[HOST]:PORT", config.address, "where to serve /metrics, /healthz and /readyz")
_AGENT = (
    Flag("mode", "audit|manage", config.one_of(Mode), "audit kubelet's pinning (default), or do the pinning"),
    Flag("node-name", "NAME", str, "this node, as the cluster names it (default: the host name)"),
    Flag("kubeconfig", "FILE", Path, "default: the pod's service account"),
    Flag("cri-socket", "PATH", config.socket_path, "the container runtime (default: found)"),
    Flag("nri-socket", "PATH|off", config.optional_socket, "default: /var/run/nri/nri.sock, if it is there"),
    Flag("kubelet-dir", "DIR", Path, "kubelet's root folder (default: found)"),
    Flag("cgroup-root", "DIR", Path, "default: /sys/fs/cgroup"),
    Flag("sysfs-root", "DIR", Path, "default: /sys"),
    Flag("proc-root", "DIR", Path, "default: /proc"),
    Flag("state-dir", "DIR", Path, "where manage mode keeps its ledger (default: /var/lib/corewarden)"),
    Flag(
        "reserved-cpus",
        "LIST",
        CpuSet.parse,
        "CPUs that are never exclusive, such as 0-1 (default: kubelet's)",
    ),
    Flag("cpu-policy-options", "A,B", config.some_of(CpuOption), ", ".join(CpuOption)),
    Flag(
        "topology-policy",
        "POLICY",
        config.one_of(TopologyPolicy),
        ", ".join(TopologyPolicy) + " (default: none)",
    ),
    Flag(
        "topology-scope",
        "container|pod",
        config.one_of(Scope),
        "what is aligned as a whole (default: container)",
    ),
    Flag(
        "memory-policy", "none|static", config.one_of(MemoryPolicy), "static sets cpuset.mems (default: none)"
    ),
    Flag("interval", "TIME", config.positive_duration, "between passes on a quiet node (default: 10s)"),
    Flag("grace", "TIME", config.duration, "how long a finding must last to be reported (default: 30s)"),
    _LISTEN,
    Flag("repair", "drift,pod-cgroups", config.some_of(Repair), "what may be put right (default: nothing)"),
    Flag("dry-run", "", config.switch, "log each write in place of making it"),
    Flag("events", "", config.switch, "post an Event when a finding opens (default: true)"),
    Flag("node-condition", "", config.switch, "keep a Node condition for leaked CPUs (default: true)"),
    Flag(
        "log-level",
        "LEVEL",
        config.word("debug", "info", "warning", "error"),
        "debug, info (default), warning, error",
    ),
    Flag("log-format", "json|console", config.word("json", "console"), "default: json"),
)
_CHECK = (
    Flag("cpu-state", "FILE", str, "a saved cpu_manager_state; with --pods, the audit is offline"),
    Flag("memory-state", "FILE", str, "a saved memory_manager_state"),
    Flag(
        "pods", "FILE", str, "the output of `kubectl get pods -A -o json` or `-o yaml`; - is standard input"
    ),
    Flag("output", "text|json", config.word("text", "json"), "default: text"),
)
COMMANDS = {
    "run": ("Run the agent.", _AGENT),
    "check": (
        "Audit once, live or from saved files. Exits 0 if clean, 1 on findings, 2 if it cannot tell.",
        _CHECK + _AGENT,
    ),
    "demo": (
        "Show a leak and its cure on a simulated node.",
        (Flag("serve", "", config.switch, "stay up for scraping"), _LISTEN),
    ),
    "release": ("Leave manage mode: unpin every container and remove the ledger.", _AGENT),
}


def parse(argv: Sequence[str] | None) -> tuple[str, dict[str, Any]]:
    """The command, and the values that were given."""
    parser = argparse.ArgumentParser(
        prog="corewarden", description="Keeps Kubernetes' exclusive CPUs accounted for.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"corewarden {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (meaning, flags) in COMMANDS.items():
        command = commands.add_parser(
            name,
            help=meaning,
            description=meaning,
            usage="%(prog)s [flags]",
            epilog="Each flag can be set by a variable: COREWARDEN_LISTEN for --listen.",
            allow_abbrev=False,
        )
        for flag in flags:
            shape: dict[str, Any] = {"metavar": flag.value or "true|false"}
            if not flag.value:
                shape |= {"nargs": "?", "const": "true"}
            command.add_argument(f"--{flag.name}", help=flag.meaning, **shape)
    given = parser.parse_args(argv)
    values = {}
    for flag in COMMANDS[given.command][1]:
        typed = getattr(given, flag.field)
        if text := (os.environ.get(flag.variable) if typed is None else typed):
            try:
                values[flag.field] = flag.parse(text)
            except InputError as error:
                raise InputError(f"{flag.variable if typed is None else '--' + flag.name}: {error}") from None
    return given.command, values


def settings_from(values: dict[str, Any]) -> Settings:
    given = {f.name: values[f.name] for f in fields(Settings) if f.name in values}
    if not values.keys() & {"cpu_state", "memory_state", "pods"}:  # saved files are seldom of this machine
        given.setdefault("node_name", socket.gethostname().lower())
    settings = Settings(**given)
    check_options(settings.cpu_policy_options, settings.topology_policy)
    return settings
