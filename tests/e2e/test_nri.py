"""Manage mode as an NRI plugin: pinned from the first instruction, whatever restarts."""

from functools import partial

import pytest

from tests.e2e.agent import MANAGE
from tests.e2e.measure import timeline
from tests.e2e.node import ALL, RESERVED
from tests.e2e.pods import IDLE, container, leaky, pinned, pod
from tests.e2e.waiting import until

pytestmark = pytest.mark.also_on("forky")

CONTAINERS = "/var/lib/containerd/io.containerd.grpc.v1.cri/containers"
# containerd makes a container's folder early in CreateContainer, and kubelet is frozen before the reply.
FREEZE_KUBELET_AT_NEXT_CREATION = f"""kubelet=$(systemctl show -P MainPID kubelet); cd {CONTAINERS}
before=$(echo *); while ((SECONDS < 180)); do for id in *; do
[[ $before == *$id* ]] || {{ kill -STOP $kubelet; echo $id; exit; }}; done; done; exit 1"""


@pytest.fixture(autouse=True)
def _managed(agent):
    agent.run(*MANAGE, policy="none")
    agent.await_nri()


def test_containers_start_on_their_final_cpus(node):
    node.start(pod("web"))
    with timeline(node) as changes:
        node.start(pinned("db", 2), pinned("cache", 3))
        held = node.await_partition({"db": 2, "cache": 3})
        web = node.running("web").id
        # A pass may have moved it through CRI, as soon as the apiserver showed the pinned pods.
        updates = node.runtime_updates(web)
        node.start(pod("late"))

    assert {name: node.started_on(name) for name in held} == held
    assert node.started_on("late") == ALL - held["db"] - held["cache"]
    assert (node.runtime_updates(web), node.runtime_updates(node.running("late").id)) == (updates, 0)
    for name, cpus in held.items():
        owner = node.running(name).id
        assert until("its quota to be lifted through CRI", partial(node.runtime_updates, owner)) == 1
        beside = [seen[web] for _, seen in changes if owner in seen]
        assert beside
        assert all(cpus.isdisjoint(neighbour) for neighbour in beside)


def test_a_rerun_init_container_borrows_its_surplus_again(node):
    def run_init(after=None):
        init = node.await_running("leaky", "warm", after=after)
        assert node.started_on("leaky", "warm") == init.cpus
        assert len(init.cpus) == 4
        assert init.cpus.isdisjoint(RESERVED)
        assert node.cpus("web") == ALL - init.cpus
        node.finish("leaky", "warm")
        return init

    node.start(pod("web"))
    node.create(leaky(init_runs=IDLE))
    init = run_init()
    app = node.await_running("leaky")
    own = node.await_partition({"leaky": 1})["leaky"]
    node.await_phase("leaky", "Running")

    node.kill_sandbox("leaky")
    assert own <= run_init(after=init).cpus
    node.await_running("leaky", after=app)
    assert node.started_on("leaky") == own
    assert node.await_partition({"leaky": 1}) == {"leaky": own}


def test_a_container_that_kubelet_never_started_holds_no_cpus(node):
    node.start(pod("web"))
    node.create(pinned("db", 2))
    abandoned = node.sh(FREEZE_KUBELET_AT_NEXT_CREATION).strip()
    until("its creation", lambda: node.sh(f"journalctl -u containerd | grep 'container id.*{abandoned}'"))
    node.sh("systemctl kill -s KILL kubelet")
    node.await_phase("db", "Running")
    assert node.running("db").id != abandoned
    node.await_partition({"db": 2})
    node.sh(f"test -d {CONTAINERS}/{abandoned}")

    node.delete("db")
    node.sh("systemctl stop kubelet")  # or its garbage collection would remove the container
    node.await_partition({})


def test_ten_pods_at_once_while_everything_restarts(node, agent):
    exclusive = {"one": 1, "two": 2, "three": 1, "four": 1, "five": 1}
    pods = [pinned(name, count) for name, count in exclusive.items() if name != "five"]
    pods.append(pod("five", container(cpu=1), init=[container("warm", 2, "true")]))
    pods += [pod(f"web-{index}") for index in range(5)]

    node.create(*pods)
    until("a container to run", node.containers)
    node.sh("systemctl restart containerd")
    agent.kill()
    agent.launch(*MANAGE)
    node.sh("systemctl restart kubelet")
    agent.await_ready()
    agent.await_nri()
    for each in pods:
        node.await_phase(each["metadata"]["name"], "Running")
    held = node.await_partition(exclusive)

    # Once more with the agent left running: it must find the new socket by itself.
    node.sh("systemctl restart containerd")
    node.delete("two")
    agent.await_nri()
    node.start(pinned("late", 2))
    del exclusive["two"], held["two"]
    assert node.await_partition(exclusive | {"late": 2}) == held | {"late": node.started_on("late")}
    until("the findings to close", lambda: not agent.settle().warnings)
