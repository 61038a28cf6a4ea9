"""Settings, and the parsing of their values."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TypeVar

from corewarden.model.cpuset import CpuSet
from corewarden.model.errors import InputError, quoted
from corewarden.model.policy import CpuOption, Policy, Scope, TopologyPolicy

E = TypeVar("E", bound=StrEnum)


class Mode(StrEnum):
    AUDIT = "audit"
    MANAGE = "manage"


class Repair(StrEnum):
    DRIFT = "drift"
    POD_CGROUPS = "pod-cgroups"


class MemoryPolicy(StrEnum):
    NONE = "none"
    STATIC = "static"


@dataclass(frozen=True, slots=True)
class Settings:
    """One field for each flag. A location left at None is looked for in the usual places."""

    mode: Mode = Mode.AUDIT
    node_name: str = ""
    kubeconfig: Path | None = None
    cri_socket: Path | None = None
    nri_socket: Path | None = Path("/var/run/nri/nri.sock")  # None is `off`
    kubelet_dir: Path | None = None
    cgroup_root: Path = Path("/sys/fs/cgroup")
    sysfs_root: Path = Path("/sys")
    proc_root: Path = Path("/proc")
    state_dir: Path = Path("/var/lib/corewarden")
    reserved_cpus: CpuSet | None = None
    cpu_policy_options: frozenset[CpuOption] = frozenset()
    topology_policy: TopologyPolicy = TopologyPolicy.NONE
    topology_scope: Scope = Scope.CONTAINER
    memory_policy: MemoryPolicy = MemoryPolicy.NONE
    interval: float = 10.0
    grace: float = 30.0
    listen: tuple[str, int] = ("", 9770)
    repair: frozenset[Repair] = frozenset()
    dry_run: bool = False
    events: bool = True
    node_condition: bool = True
    log_level: str = "info"
    log_format: str = "json"

    @property
    def policy(self) -> Policy:
        pin_memory = self.memory_policy is MemoryPolicy.STATIC
        return Policy(self.cpu_policy_options, self.topology_policy, self.topology_scope, pin_memory)


_UNITS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0}
_TERM = r"([0-9]{1,9}(?:\.[0-9]+)?)(ms|s|m|h)"


def duration(text: str) -> float:
    """Seconds, from Go's notation or a bare number."""
    whole = text + "s" if re.fullmatch(r"[0-9.]+", text) else text
    if not re.fullmatch(f"(?:{_TERM})+", whole):
        raise InputError(f"{quoted(text)} is not a duration such as 500ms, 10s or 1m30s")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_TERM, whole))


def positive_duration(text: str) -> float:
    seconds = duration(text)
    if not 0 < seconds <= 86400:
        raise InputError(f"{quoted(text)} must be longer than 0 and at most 24h")
    return seconds


def address(text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not colon or not re.fullmatch(r"[0-9]{1,5}", port) or int(port) > 65535:
        raise InputError(f"{quoted(text)} is not an address such as :9770, 127.0.0.1:9770 or [::1]:9770")
    return host.strip("[]"), int(port)


def socket_path(text: str) -> Path:
    return Path(text.removeprefix("unix://"))


def optional_socket(text: str) -> Path | None:
    return None if text == "off" else socket_path(text)


def switch(text: str) -> bool:
    if text.lower() in ("true", "1", "yes", "on"):
        return True
    if text.lower() in ("false", "0", "no", "off"):
        return False
    raise InputError(f"{quoted(text)} is neither true nor false")


def word(*words: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in words:
            raise InputError(f"{quoted(text)} is not one of: {', '.join(words)}")
        return text.lower()

    return parse


def one_of(choices: type[E]) -> Callable[[str], E]:
    return lambda text: choices(word(*choices)(text))


def some_of(choices: type[E]) -> Callable[[str], frozenset[E]]:
    return lambda text: frozenset(one_of(choices)(part.strip()) for part in text.split(",") if part.strip())
