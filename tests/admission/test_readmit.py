"""What becomes of running pods when kubelet starts again."""

from dataclasses import replace

from corewarden.admission import Admitted, Detail, Missing, Rejected, Unknown, questions, readmit
from corewarden.admission.kubelet import Kubelet
from corewarden.model.policy import CpuOption, KubeletPolicy, TopologyPolicy
from tests.admission.nodes import GPU, app, container, cpus, node, pod, running
from tests.allocate.machines import GI


def test_before_1_37_full_pcpus_only_counts_a_pods_own_cpus_as_taken() -> None:
    large, small = app(4), app(2)
    alone = running(node("none", "full-pcpus-only"), large)
    assert readmit(alone) == {large.uid: Rejected("SMTAlignmentError", "app", ("cpu",), Detail.NO_FREE_CORES)}
    assert cpus(readmit(running(node("none", "full-pcpus-only"), small))[small.uid]) == {"app": "2-3"}
    assert cpus(readmit(alone, replace(alone.policy, version=(1, 37)))[large.uid]) == {"app": "4-7"}


def test_a_stricter_configuration_ends_only_the_pods_that_break_it() -> None:
    wide, narrow = app(5), app(2)
    used = running(node(), wide, narrow)
    single = readmit(used, replace(used.policy, topology_policy=TopologyPolicy.SINGLE_NUMA_NODE))
    assert single[wide.uid] == Rejected("TopologyAffinityError", "app", ("cpu",), Detail.ALIGNMENT)
    assert cpus(single[narrow.uid]) == {"app": "2-3"}
    whole = readmit(used, replace(used.policy, cpu_options=frozenset([CpuOption.FULL_PCPUS_ONLY])))
    assert whole[wide.uid] == Rejected("SMTAlignmentError", "app", ("cpu",), Detail.PARTIAL_CORES)


def test_a_device_is_safe_only_in_a_container_that_is_running() -> None:
    status = {"containerStatuses": [{"name": "app", "state": {"running": {}}}]}
    plain = pod(container("app", 1, gpu=1), status=status)
    with_init = pod(container("init", "1m", gpu=1), container("app", 1, gpu=1), status=status)
    verdicts = readmit(running(node("single-numa-node", devices={GPU: ["0", "0"]}), plain, with_init))
    assert isinstance(verdicts[plain.uid], Admitted)
    assert verdicts[with_init.uid] == Unknown((Missing.PLUGIN_RETURN,))


def test_a_manager_that_is_turned_on_places_the_pods_in_order_of_creation() -> None:
    pods = [app("1m", "10Gi") for _ in range(3)]
    used = running(node(), *pods)
    verdicts = readmit(
        used, replace(used.policy, memory_policy="Static", reserved_memory={0: {"memory": GI}})
    )
    assert [type(verdicts[each.uid]) for each in pods] == [Admitted, Admitted, Rejected]


def test_a_smaller_allocatable_ends_the_youngest_pod() -> None:
    older, younger = app("3500m"), app("3500m")
    verdicts = readmit(running(node(), older, younger), allocatable={"cpu": 6000})
    assert isinstance(verdicts[older.uid], Admitted)
    assert verdicts[younger.uid] == Rejected("OutOfcpu", "", ("cpu",), Detail.NODE_FULL)


def test_the_work_on_a_node_of_which_little_is_known_does_not_double_with_each_pod(monkeypatch):
    runs = []
    monkeypatch.setattr(
        questions, "Kubelet", lambda *args, **flags: runs.append(1) or Kubelet(*args, **flags)
    )

    def count(pods):
        known = running(node(), *(app(1) for _ in range(pods)))
        runs.clear()
        readmit(replace(known, topology=None, policy=KubeletPolicy()))
        return len(runs)

    assert count(6) == count(2)
