"""Who was given which CPUs, memory and devices: kubelet's checkpoints, or the ledger in the same shape."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from corewarden.model.cpuset import EMPTY, CpuSet

CHECKSUM_MISMATCH = "does not match its content"
WHOLE_POD = ""  # stands for a container's name in the memory entry of a pod with pod-level resources


@dataclass(frozen=True, slots=True)
class CpuState:
    policy: str  # kubelet's "none" or "static"; the ledger counts as "static"
    default: CpuSet = EMPTY  # the shared pool
    entries: Mapping[str, Mapping[str, CpuSet]] = field(default_factory=dict)  # pod UID -> container name
    pod_entries: Mapping[str, CpuSet] = field(default_factory=dict)  # v3 and later: pod UID
    by_container_id: Mapping[str, CpuSet] = field(default_factory=dict)  # v1 only
    defects: tuple[str, ...] = ()  # what reading found that kubelet would refuse, such as a wrong checksum
    platform: CpuSet = EMPTY  # reserved CPUs that platform containers share: an entry there assigns nothing

    @property
    def pins(self) -> bool:
        return self.policy != "none"


@dataclass(frozen=True, slots=True)
class MemoryBlock:
    resource: str  # "memory" or "hugepages-2Mi"
    size: int
    nodes: CpuSet


@dataclass(frozen=True, slots=True)
class MemoryState:
    policy: str  # kubelet's "None" or "Static"; the ledger counts as "Static"
    entries: Mapping[str, Mapping[str, tuple[MemoryBlock, ...]]] = field(default_factory=dict)
    defects: tuple[str, ...] = ()
    # kubelet's only: NUMA node id -> resource -> bytes at its start. "memory" includes huge pages.
    machine: Mapping[int, Mapping[str, int]] = field(default_factory=dict)
    system_reserved: Mapping[int, Mapping[str, int]] = field(default_factory=dict)  # the same shape
    allocatable: Mapping[int, Mapping[str, int]] = field(default_factory=dict)  # what containers can get
    free: Mapping[int, Mapping[str, int]] = field(default_factory=dict)
    # kubelet's "cells": the NUMA nodes with which each one shares its blocks. Empty means as the blocks lie.
    groups: Mapping[int, CpuSet] = field(default_factory=dict, kw_only=True)


@dataclass(frozen=True, slots=True)
class DevicePool:
    """One plugin's devices, used ones included. Each id maps to its NUMA nodes, which can be none."""

    healthy: Mapping[str, CpuSet] = field(default_factory=dict)
    unhealthy: Mapping[str, CpuSet] = field(default_factory=dict)  # those that the checkpoint places
    unlisted: int = 0  # further unhealthy devices, which only the Node's capacity tells of


@dataclass(frozen=True, slots=True)
class DeviceState:
    """The device manager's state. A resource that has no pool is not a device plugin's."""

    # By resource. A plugin that kubelet remembers, and that has not registered again, has an empty pool.
    pools: Mapping[str, DevicePool] = field(default_factory=dict)
    # Pod UID -> container name -> resource -> device ids. Entries of ended pods may remain.
    entries: Mapping[str, Mapping[str, Mapping[str, frozenset[str]]]] = field(default_factory=dict)
