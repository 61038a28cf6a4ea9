"""`corewarden demo`, as a newcomer runs it."""

import re
import signal
import socket
import tempfile
from pathlib import Path

import pytest

from tests.agent.harness import cli, wait_for


def test_the_story_is_told_whatever_the_environment(tmp_path):
    (long := tmp_path / ("x" * 120)).mkdir()
    with socket.socket() as proxy:  # bound and not listening: it refuses whatever is sent to it
        proxy.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        result = cli(
            "demo",
            TMPDIR=str(long),
            COREWARDEN_MODE="nonsense",
            COREWARDEN_DRY_RUN="true",
            COREWARDEN_LOG_LEVEL="debug",
            **dict.fromkeys(("HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy"), url),
            **dict.fromkeys(("NO_PROXY", "no_proxy"), ""),
        )
    assert (result.returncode, result.stderr) == (0, "")
    kubelet, fenced, cured = re.split("3. First aid|4. Cure", result.stdout)
    assert re.search(r"cache-2 .* Unschedulable.*\n +api .* Running(?s:.*)cache-2 .* Running", fenced)
    assert 'fenced_workloads{namespace="default",workload="Deployment/cache"} 1' in fenced
    assert re.search(r"cache .* UnexpectedAdmissionError", kubelet)
    assert 'pod_leaked_exclusive_cpus{namespace="default",pod="db",reason="init_container"} 4' in kubelet
    assert "LL LL" in kubelet
    assert "rejected 3 pods of Deployment default/cache" in kubelet
    assert re.search("Run: .* && kubectl patch deployment db -n default -p", kubelet)
    assert "Deployment default/cache: 0 of 1 replica fits; 1 node has leaked the CPUs." in kubelet
    assert "Deployment default/api: 2 of 3 replicas fit." in kubelet
    assert re.search(r"db +3999m for init, then 1 +Running", cured)
    assert re.search(r"Pods running +2 of 3 +3 of 3 +3 of 3\n +Leaked CPUs +4 +0 +0\n", cured)
    assert "\x1b" not in result.stdout
    assert all(len(line) <= 80 for line in result.stdout.splitlines() if not re.search("{|Tidy:", line))


@pytest.fixture
def own_tmp(monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        monkeypatch.setenv("TMPDIR", folder)
        yield Path(folder)


def test_serve_keeps_the_leak_up_until_ctrl_c(own_tmp, spawn):
    demo = spawn("demo", "--serve")
    wait_for(lambda: f"http://127.0.0.1:{demo.port}/metrics" in demo.output)
    assert demo.scrape().total("pod_leaked_exclusive_cpus", pod="db") == 4
    assert demo.get("/readyz")[0] == 200
    demo.child.send_signal(signal.SIGINT)
    assert demo.child.wait(30) == 0
    assert not list(own_tmp.iterdir())


def test_sigterm_in_the_middle_of_the_story_leaves_nothing(own_tmp, spawn):
    demo = spawn("demo", "--serve")
    wait_for(lambda: "2. Cause" in demo.output)
    assert list(own_tmp.iterdir())
    demo.child.terminate()
    demo.child.wait(30)
    assert "Traceback" not in demo.output
    assert not list(own_tmp.iterdir())


def test_a_port_in_use_is_refused_before_the_story():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = cli("demo", "--serve", f"--listen=127.0.0.1:{taken.getsockname()[1]}")
    assert (result.returncode, result.stdout) == (2, "")
    assert "Choose another --listen" in result.stderr
