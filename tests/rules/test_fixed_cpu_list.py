import pytest

from corewarden.rules.engine import audit
from tests.rules.fixtures import app, live, only, pod


def poller(state="running", huge="1Gi", cpu="2"):
    made = pod("p", app(cpu=cpu, state=state))
    container = made["spec"]["containers"][0]
    container["args"] = ["-l", "1,2"]
    for amounts in container["resources"].values():
        amounts["hugepages-2Mi"] = huge
    return made


@pytest.mark.parametrize(
    ("state", "own", "severity"),
    [("running", "4-5", "info"), ("failed", "1-2", "info"), ("failed", "4-5", "warning")],
)
def test_it_is_a_warning_only_while_it_fails_on_other_cpus(state, own, severity):
    found = only(audit(live("0,3,6-7", {"p": {"app": own}}, poller(state))), "fixed_cpu_list")
    assert (found.severity, found.container, str(found.cpus)) == (severity, "app", "1-2")


def test_without_huge_pages_it_is_no_dpdk_program():
    findings = audit(live("0,3-7", {"p": {"app": "1-2"}}, poller(huge="0"))).findings
    assert "fixed_cpu_list" not in [each.kind for each in findings]


def test_the_advice_to_make_it_guaranteed_warns_and_offers_no_command():
    made = poller()
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "p", "controller": True}
    made["metadata"]["ownerReferences"] = [owner]
    made["status"]["qosClass"] = "Burstable"
    made["spec"]["containers"][0]["resources"]["requests"]["memory"] = "512Mi"
    found = only(audit(live("0-7", {}, made)), "not_exclusive")
    assert "First change its DPDK arguments" in found.remedy and not found.command
