"""A real kubelet that refuses to start: the finding's cause is the one in its log, and its way out works."""

import json
import re
from contextlib import contextmanager

import pytest

from corewarden.kubelet.checksums import memory_checksums
from tests.e2e.agent import MANAGE, USUAL_GRACE
from tests.e2e.node import KUBELET_DIR, MEMORY_STATE, cpu_list
from tests.e2e.pods import pinned
from tests.e2e.waiting import until

CONFIG = f"{KUBELET_DIR}/config.yaml"
UNIT_DROP_IN = "/run/systemd/system/kubelet.service.d"


def await_kubelet(node):
    """Its health port opens before it has read its checkpoints, but this socket only after."""
    accepted = f"cd {KUBELET_DIR} && test device-plugins/kubelet.sock -nt /run/kubelet-restarted"
    until("kubelet to run", lambda: node.sh(f"{accepted} && curl -fs 127.0.0.1:10248/healthz"))


def restart(node, command="systemctl restart kubelet"):
    return node.sh(f"date +%s; touch /run/kubelet-restarted; {command}").split()[0]


@contextmanager
def refusing(node, agent, change, kubelet_says):
    """Make the change and restart kubelet. Gives what `check` finds; the block must bring kubelet back."""
    node.sh(f"cp {CONFIG} /run/config.yaml")
    try:
        since = restart(node, f"systemctl stop kubelet; {change}; systemctl start kubelet")
        until(
            "kubelet to refuse", lambda: node.sh(f"journalctl -u kubelet -S @{since} | grep '{kubelet_says}'")
        )
        until("the finding", lambda: "kubelet_down" in agent.scrape().findings)
        assert all("kubelet_down" in scrape.findings for scrape in agent.passes(20)), "it must not flap"
        code, report = agent.check("--grace", "5s")
        (found,) = (f for f in report["findings"] if f["kind"] == "kubelet_down")
        assert code == 1
        print(found["summary"], found["remedy"])
        yield found
        await_kubelet(node)
        until(
            "the findings to close",
            lambda: not {"kubelet_down", "checkpoint_invalid"} & agent.scrape().findings,
        )
    except BaseException:
        node.sh(f"chcpu -e 1-7; cp /run/config.yaml {CONFIG}; rm {KUBELET_DIR}/*_manager_state", check=False)
        restart(node)
        raise


def command(found, start):
    return re.search(f"`({start}[^`]*)`", found["remedy"])[1]


def test_an_ordinary_restart_reports_nothing(node, agent):
    agent.run(*USUAL_GRACE, policy="static")
    node.start(pinned("db", 2))
    restart(node)
    assert [scrape.warnings for scrape in agent.passes(50) if scrape.warnings] == []
    await_kubelet(node)
    assert agent.scrape().total("findings", kind="kubelet_down") == 0


def test_a_changed_reservation(node, agent):
    agent.run(*USUAL_GRACE, policy="static")
    node.start(pinned("db", 2))
    held = node.assigned("db")
    change = f"""sed -i 's/^reservedSystemCPUs.*/reservedSystemCPUs: "0,{cpu_list(held["app"])}"/' {CONFIG}"""
    with refusing(node, agent, change, "not all reserved cpus") as found:
        assert "refuses cpu_manager_state: its default set lacks CPUs" in found["summary"]
        assert "restore the earlier CPU reservation" in found["remedy"]
        restart(node, f"cp /run/config.yaml {CONFIG}; {command(found, 'systemctl restart')}")
    assert node.assigned("db") == held


def test_a_cpu_taken_offline(node, agent):
    agent.run(*USUAL_GRACE, policy="static")
    with refusing(node, agent, "chcpu -d 7", "current set of available CPUs") as found:
        assert "it lists CPU 7, not online now" in found["summary"]
        restart(node, f"{command(found, 'chcpu')}; {command(found, 'systemctl restart')}")


def test_a_changed_policy(node, agent):
    agent.run(*USUAL_GRACE, policy="static")
    change = f"sed -i 's/^cpuManagerPolicy.*/cpuManagerPolicy: none/' {CONFIG}"
    with refusing(node, agent, change, "differs from state checkpoint policy") as found:
        assert f"it is of policy static, and {CONFIG} now says none" in found["summary"]
        restart(node, command(found, "systemctl stop"))
    assert node.cpu_state()["policyName"] == "none"


def test_a_policy_changed_by_a_drop_in_on_a_managed_node(node, agent):
    agent.run(*MANAGE, *USUAL_GRACE, policy="none")
    head = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
    start = node.sh("systemctl cat kubelet | grep ^ExecStart=").strip()
    node.sh(
        f"mkdir -p {CONFIG}.d {UNIT_DROP_IN}; cat >{UNIT_DROP_IN}/dir.conf; systemctl daemon-reload",
        stdin=f"[Service]\nExecStart=\n{start} --config-dir {CONFIG}.d\n",
    )
    change = f"printf '{head}cpuManagerPolicy: static\n' >{CONFIG}.d/50-cpu.conf"
    try:
        with refusing(node, agent, change, "differs from state checkpoint policy") as found:
            assert "it is of policy none" in found["summary"] and "audit mode" in found["remedy"]
            restart(node, f"rm {CONFIG}.d/50-cpu.conf; {command(found, 'systemctl restart')}")
    finally:
        node.sh(f"rm -rf {CONFIG}.d {UNIT_DROP_IN}; systemctl daemon-reload")


@pytest.mark.parametrize("fault", ["reservedMemory", "groups"])
def test_a_refused_memory_checkpoint(node, agent, fault):
    agent.run(*USUAL_GRACE, policy="static", memory="Static")
    node.start(pinned("db", 1))
    assert not agent.settle().warnings
    state = json.loads(node.sh(f"cp {MEMORY_STATE} /run/memory; cat {MEMORY_STATE}"))
    if fault == "groups":
        for each in state["machineState"].values():
            each["cells"] = [0, 1]
        machine = {int(key): each for key, each in state["machineState"].items()}
        state["checksum"] = next(memory_checksums("Static", machine, state["entries"]))
        change, cause = f"echo '{json.dumps(state)}' >{MEMORY_STATE}", "in group 0-1"
    else:
        change, cause = f"sed -i 's/numaNode: 0/numaNode: 1/' {CONFIG}", "it reserves 104857600 bytes"
    with refusing(node, agent, change, "the expected machine state is different") as found:
        assert cause in found["summary"] and MEMORY_STATE in found["remedy"]
        restart(
            node, f"cp /run/config.yaml {CONFIG}; cp /run/memory {MEMORY_STATE}; systemctl restart kubelet"
        )
