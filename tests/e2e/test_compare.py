"""Manage mode against kubelet's static policy, on one node in one run."""

from tests.e2e.measure import under_agent, under_kubelet


def test_cpus_change_hands_sooner_than_under_kubelet(agent, figure):
    with_nri = under_agent(agent, nri=True)
    figure(f"manage mode with NRI: {with_nri}")
    without_nri = under_agent(agent, nri=False)
    figure(f"manage mode without NRI: {without_nri}")
    kubelet = under_kubelet(agent)
    figure(f"kubelet's static policy: {kubelet}")

    assert with_nri.overlap == 0
    assert kubelet.overlap, "pods start so slowly on this host that kubelet's tick always came first"
    assert without_nri.overlap < kubelet.overlap
    assert with_nri.release < kubelet.release / 2
    assert without_nri.release < kubelet.release / 2
