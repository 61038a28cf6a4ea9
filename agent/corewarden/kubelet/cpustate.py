"""The text of `cpu_manager_state`, formats v1 to v4, to a value."""

import re
from collections.abc import Iterable
from dataclasses import replace

from corewarden.kubelet.checksums import cpu_checksum_v1, cpu_checksums
from corewarden.kubelet.statejson import load_state, shaped, unknown_shape
from corewarden.model.cpuset import CpuSet
from corewarden.model.errors import DamagedCheckpointError, InputError, quoted
from corewarden.model.state import CpuState

_FIELDS = ("policyName", "defaultCpuSet", "entries", "podEntries")


def parse_cpu_state(text: str) -> CpuState:
    state = load_state(text)
    policy, default = state.get("policyName", str), state.get("defaultCpuSet", str)
    if "machinestate" in state.fields:
        raise unknown_shape("it has a machineState, as memory_manager_state does")
    if policy not in ("none", "static"):
        raise unknown_shape(f"its policy, {quoted(policy)}, is neither none nor static")
    entries = state.get("entries", dict)
    pods = {uid: _pod_cpus(entry) for uid, entry in state.get("podEntries", dict).items()}
    parsed = CpuState(policy, _cpus(default), pod_entries=pods)
    checksums: Iterable[int]
    if entries and all(isinstance(cpus, str) for cpus in entries.values()):
        parsed = replace(parsed, by_container_id=_each_cpus(entries))
        checksums = [cpu_checksum_v1(policy, default, entries)]
    else:
        parsed = replace(parsed, entries={uid: _each_cpus(held) for uid, held in entries.items()})
        checksums = cpu_checksums(policy, default, entries, pods)
    return replace(parsed, defects=state.defects(_FIELDS, checksums))


def _each_cpus(held: object) -> dict[str, CpuSet]:
    return {name: _cpus(cpus) for name, cpus in shaped(held, dict, "an entry").items()}


def _pod_cpus(entry: object) -> CpuSet:
    fields = {key.lower(): value for key, value in shaped(entry, dict, "a pod's entry").items()}
    if "cpuset" not in fields:
        raise unknown_shape("a pod's entry has no cpuSet")
    return _cpus(fields["cpuset"])


def _cpus(value: object) -> CpuSet:
    try:
        if re.search(r"[\s\0]", text := shaped(value, str, "a CPU list")):
            raise InputError(f"kubelet takes no blank in a CPU list, as in {quoted(text)}")
        return CpuSet.parse(text)
    except InputError as error:
        raise DamagedCheckpointError(str(error)) from None
