"""The agent's settings. Each field gives a flag, a variable, their help and a line in the manual."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

import click
import durationpy

from corewarden.model.cpuset import CpuSet
from corewarden.model.errors import InputError, quoted
from corewarden.model.kubelet import Flags, parse_flags
from corewarden.model.policy import CpuOption, Policy, Scope, TopologyPolicy
from corewarden.model.shield import Part


class Mode(StrEnum):
    AUDIT = "audit"
    MANAGE = "manage"


class Repair(StrEnum):
    DRIFT = "drift"
    POD_CGROUPS = "pod-cgroups"
    REJECTIONS = "rejections"


class MemoryPolicy(StrEnum):
    NONE = "none"
    STATIC = "static"


class OneOf(click.Choice[Any]):
    def normalize_choice(self, choice: object, ctx: click.Context | None) -> str:
        return str(choice).lower()  # By itself, click would go by an enum's names and not its values.


class SomeOf(OneOf):
    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> frozenset[Any]:
        one = super().convert
        return frozenset(one(part.strip(), param, ctx) for part in value.split(",") if part.strip())

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return f"{super().get_metavar(param, ctx)},..."


def duration(text: str) -> float:
    """The seconds of a duration, which is in Go's notation or a bare number."""
    with suppress(ValueError):
        length = durationpy.from_str(text if text.strip("0123456789.") else f"{text}s")
        if length.days >= 0:
            return length.total_seconds()
    raise InputError(f"{quoted(text)} is not a duration such as 500ms, 10s or 1m30s")


def period(text: str) -> float:
    if not 0 < (seconds := duration(text)) <= 86400:
        raise InputError(f"{quoted(text)} must be longer than 0 and at most 24h")
    return seconds


def address(text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not colon or not re.fullmatch(r"[0-9]{1,5}", port) or int(port) > 65535:
        raise InputError(f"{quoted(text)} is not an address such as :9770, 127.0.0.1:9770 or [::1]:9770")
    return host.strip("[]"), int(port)


def addresses(text: str) -> tuple[tuple[str, int], ...]:
    """The addresses of a list with commas, each once."""
    return tuple(dict.fromkeys(address(part.strip()) for part in text.split(",")))


def kubelet_flags(text: str) -> Flags:
    flags = parse_flags(text)
    if text.strip() and not flags:
        raise InputError(f"{quoted(text)} holds no flag such as --topology-manager-policy=restricted")
    return flags


def _empty_or_matching(text: str, pattern: str, expected: str) -> str:
    if text and not re.fullmatch(pattern, text):
        raise InputError(f"{quoted(text)} is not {expected}")
    return text


def namespaced_name(text: str) -> str:
    expected = "a namespace and a name, such as corewarden/corewarden"
    return _empty_or_matching(text, r"[a-z0-9-]+/[a-z0-9.-]+", expected)


def namespace(text: str) -> str:
    return _empty_or_matching(text, r"[a-z0-9][a-z0-9-]{0,62}", "the name of a namespace")


def name_and_uid(text: str) -> str:
    expected = "a pod's name and its UID, with a slash between them"
    return _empty_or_matching(text, r"[a-z0-9.-]+/[a-z0-9-]+", expected)


def socket(text: str) -> Path:
    return Path(text.removeprefix("unix://"))


def setting(
    parse: Callable[[str], Any], default: str | None, meaning: str, metavar: str | None = None
) -> Any:
    """A field of Settings with its flag's parser and help. `default` is written as on the command line."""
    flag = {"parse": parse, "default": default, "meaning": meaning, "metavar": metavar}
    return field(default=None if default is None else parse(default), metadata=flag)


@dataclass(frozen=True, slots=True)
class Settings:
    mode: Mode | None = setting(
        OneOf(Mode),
        None,
        "Audit kubelet's pinning, or do the pinning, which turns off KubeVirt's dedicated CPUs. "
        "Unset, `run` audits.",
    )
    node_name: str = setting(str, "", "As `kubectl get nodes` shows it. Unset, the host name.", "NAME")
    kubeconfig: Path | None = setting(Path, None, "Unset, the pod's service account.", "FILE")
    cri_socket: Path | None = setting(socket, None, "The container runtime. Unset, it is looked for.")
    nri_socket: Path | None = setting(
        lambda text: None if text == "off" else socket(text),
        "/var/run/nri/nri.sock",
        "Manage mode uses it whenever it is there.",
        "SOCKET|off",
    )
    kubelet_dir: Path | None = setting(Path, None, "kubelet's root folder. Unset, it is looked for.")
    kubelet_config: Path | None = setting(
        Path, None, "kubelet's configuration file, or its drop-in folder. Unset, it is looked for."
    )
    kubelet_flags: Flags = setting(
        kubelet_flags,
        "",
        "Settings that kubelet runs with and that its files do not show, written as its own flags.",
        "FLAGS",
    )
    cgroup_root: Path = setting(Path, "/sys/fs/cgroup", "The node's cgroup tree.")
    sysfs_root: Path = setting(Path, "/sys", "For the CPU topology and devices.")
    proc_root: Path = setting(Path, "/proc", "For the mount table, the boot ID and process names.")
    irq_root: Path | None = setting(Path, None, "The node's `/proc/irq`. Unset, `irq` in `--proc-root`.")
    run_root: Path | None = setting(
        Path, None, "For systemd's and irqbalance's sockets. Unset, `run` beside `--proc-root`."
    )
    state_dir: Path = setting(
        Path, "/var/lib/corewarden", "For the ledger and the shield's record. It must outlive the pod."
    )
    reserved_cpus: CpuSet | None = setting(
        CpuSet.parse, None, "CPUs that are never exclusive, such as `0-1`. Unset, kubelet's.", "LIST"
    )
    cpu_policy_options: frozenset[CpuOption] = setting(SomeOf(CpuOption), "", "As kubelet's, in manage mode.")
    topology_policy: TopologyPolicy = setting(OneOf(TopologyPolicy), "none", "As kubelet's, in manage mode.")
    topology_scope: Scope = setting(OneOf(Scope), "container", "What manage mode aligns as a whole.")
    memory_policy: MemoryPolicy = setting(OneOf(MemoryPolicy), "none", "`static` sets `cpuset.mems` too.")
    interval: float = setting(period, "10s", "Between passes when nothing changes.", "DURATION")
    grace: float = setting(duration, "30s", "How long a finding must last to be reported.")
    listen: tuple[tuple[str, int], ...] = setting(
        addresses,
        ":9770",
        "Where to serve metrics and probes. `/report` is answered only to loopback.",
        "[HOST]:PORT,...",
    )
    repair: frozenset[Repair] = setting(SomeOf(Repair), "", "What the agent may put right.")
    fence_image: str = setting(str, "", "For `--repair rejections`: any image with `sleep`.", "IMAGE")
    fence_namespace: str = setting(namespace, "", "Where the fences' pods are made.", "NAME")
    fence_priority_class: str = setting(
        str, "", "The fences' priority class. It must not be a `system-` one, which would preempt.", "NAME"
    )
    fence_too_large: bool = setting(
        click.BOOL, "false", "Also fence a pod that an empty node refuses, which can mislead an autoscaler."
    )
    fence_owner: str = setting(
        name_and_uid,
        "",
        "The pod with which the fences go, which the chart sets. Unset, the Node.",
        "NAME/UID",
    )
    shield: frozenset[Part] = setting(
        SomeOf(Part), "", "What to keep off exclusive CPUs. Manage mode always has `pause` and `quota`."
    )
    daemon_set: str = setting(
        namespaced_name,
        "",
        "The agent's own, which the chart sets. On SIGTERM, what it will no longer keep is put back.",
        "NAMESPACE/NAME",
    )
    hand_over_pod: str = setting(
        str,
        "",
        "The agent's own pod, which the chart sets. When it is deleted, the agent pins until relieved.",
        "NAME",
    )
    release_command: str = setting(
        str, "", "What `stranded_cpuset` offers to run. Unset, `corewarden release`.", "COMMAND"
    )
    dry_run: bool = setting(click.BOOL, "false", "Log each write in place of making it.")
    events: bool = setting(click.BOOL, "true", "Post an Event when a finding opens.")
    node_condition: bool = setting(click.BOOL, "true", "Keep a Node condition for leaked CPUs.")
    log_level: str = setting(
        OneOf(["debug", "info", "warning", "error"]), "info", "The least that is logged."
    )
    log_format: str = setting(OneOf(["json", "console"]), "json", "Logs go to standard error.")

    @property
    def irq(self) -> Path:
        return self.irq_root or self.proc_root / "irq"

    @property
    def run(self) -> Path:
        """The node's `/run`. It follows the other roots, so that a copy of a node is never this one."""
        return self.run_root or self.proc_root.parent / "run"

    @property
    def shield_parts(self) -> frozenset[Part]:
        """The parts that are on: those asked for, and those that belong to the mode."""
        if self.mode is Mode.MANAGE:
            return self.shield | {Part.PAUSE, Part.QUOTA}
        return self.shield

    @property
    def policy(self) -> Policy:
        pin_memory = self.memory_policy is MemoryPolicy.STATIC
        return Policy(self.cpu_policy_options, self.topology_policy, self.topology_scope, pin_memory)
