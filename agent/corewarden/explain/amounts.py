"""Amounts of CPUs, memory and devices, in words."""

from collections.abc import Collection, Mapping

from corewarden.admission import Node
from corewarden.admission.demand import CPU, MEMORY
from corewarden.explain.edits import listed
from corewarden.explain.phrases import cpu_count
from corewarden.model.cpuset import CpuSet


def in_words(amounts: Mapping[str, int]) -> str:
    order = sorted(amounts, key=lambda resource: (resource != CPU, resource != MEMORY, resource))
    return listed((_amount(resource, amounts[resource]) for resource in order), limit=6)


def free_in_words(node: Node, resources: Collection[str]) -> str:
    """What each NUMA node has free of these resources, with like nodes named together."""
    alike: dict[str, list[int]] = {}
    for numa_node, amounts in node.free_by_numa().items():
        if wanted := {resource: amount for resource, amount in amounts.items() if resource in resources}:
            alike.setdefault(in_words(wanted), []).append(numa_node)
    return "; ".join(
        f"NUMA node {nodes[0]} has {has}"
        if len(nodes) == 1
        else f"NUMA nodes {CpuSet(nodes)} each have {has}"
        for has, nodes in alike.items()
    )


def _amount(resource: str, amount: int) -> str:
    if resource == CPU:
        return cpu_count(amount)
    if "/" in resource:
        return f"{amount} {resource}"
    return f"{_size(amount)} of {resource}"


def _size(size: int) -> str:
    """The size, rounded down so that asking for it fits."""
    if size and not size % (1 << 30):
        return f"{size >> 30}Gi"
    return f"{size >> 20}Mi" if size >> 20 else str(size)
