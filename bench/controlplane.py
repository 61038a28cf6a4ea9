"""The real apiserver, scheduler and controllers, over nodes whose kubelets are the model of admission."""

import ssl
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import urllib3

from bench.process import free_port
from corewarden.admission import Admitted, Node, Rejected, admit
from corewarden.enforce.fence.worker import FenceWorker, fence_worker
from corewarden.explain.phrases import utc
from corewarden.formats.podjson import parse_pod
from corewarden.kube.api import Api, ApiError, Json
from corewarden.kube.streams import watch_events
from corewarden.model.pods import Pod
from corewarden.settings import Settings
from tests.admission.nodes import node
from tests.e2e.apiserver import ApiServer, apiserver, process
from tests.e2e.node import Node as Lab
from tests.e2e.waiting import until

NODES = 50
_RESOURCES = {"cpu": "7", "memory": "64Gi", "pods": "110"}


class Kubelets:
    """One thread admits or rejects each bound pod, and tells each node's fences what an agent would."""

    def __init__(self, server: ApiServer, stack: ExitStack, *, fencing: bool) -> None:
        self._api = stack.enter_context(closing(Api(server.kubeconfig)))
        self.nodes: dict[str, Node] = {}
        self.workers: dict[str, FenceWorker] = {}
        self.rejected: list[Pod] = []
        self.reactions: list[float] = []  # Each is the seconds from a rejection to its fence.
        self._stopped = False
        self._first_rejection: dict[tuple[str, str], float] = {}
        self._seen: defaultdict[str, set[str]] = defaultdict(set)
        for name in (f"node-{number:02}" for number in range(NODES)):
            status = {"capacity": _RESOURCES, "conditions": [{"type": "Ready", "status": "True"}]}
            metadata = {"name": name, "labels": {"kubernetes.io/hostname": name}}
            uid = server.request("POST", "/api/v1/nodes", {"metadata": metadata, "status": status})[
                "metadata"
            ]["uid"]
            self.nodes[name] = replace(node("single-numa-node"), allocatable=None)
            if fencing:
                settings = Settings(node_name=name, fence_image="sleep", fence_namespace="default")
                api = stack.enter_context(closing(Api(server.kubeconfig)))
                worker = fence_worker(api, settings, partial(str, uid), lambda *_: None, lambda: None)
                worker.start()
                stack.callback(worker.close)
                self.workers[name] = worker
        threading.Thread(target=self._watch, name="kubelets", daemon=True).start()

    def stop(self) -> None:
        self._stopped = True

    def _watch(self) -> None:
        with suppress(ApiError):  # It ends with the apiserver.
            response = self._api.open("GET", "/api/v1/pods", query={"watch": "true"}, read_timeout=600)
            for event in watch_events(response):
                if self._stopped:
                    return
                if event["type"] != "DELETED" and event["object"]["spec"].get("nodeName"):
                    self._handle(parse_pod(event["object"]), event["object"])

    def _handle(self, pod: Pod, raw: Json) -> None:
        name, worker = pod.node_name, self.workers.get(pod.node_name)
        if worker:
            worker.saw(pod)
        if pod.uid in self._seen[name]:
            return
        self._seen[name].add(pod.uid)
        if began := self._first_rejection.pop((name, pod.fence_of), None):
            self.reactions.append(time.monotonic() - began)
        verdict = admit(self.nodes[name], pod)
        status = {"phase": "Running", "startTime": utc(time.time())}
        if isinstance(verdict, Admitted):
            self.nodes[name] = after = verdict.node
            if worker:
                worker.publish(lambda: after)
        else:
            assert isinstance(verdict, Rejected) and pod.controller
            status |= {"phase": "Failed", "reason": verdict.reason, "message": verdict.message}
            self.rejected.append(pod)
            self._first_rejection.setdefault((name, pod.controller.key), time.monotonic())
        path = f"/api/v1/namespaces/{pod.namespace}/pods/{raw['metadata']['name']}/status"
        self._api.request("PATCH", path, body={"status": status}, content_type="application/merge-patch+json")


class ControlPlane:
    def __init__(self, server: ApiServer, kubelets: Kubelets, metrics_port: int) -> None:
        self.server, self.kubelets = server, kubelets
        # The scheduler has made its own certificate, and listens on loopback.
        context = ssl.create_default_context()
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
        self._scheduler = urllib3.HTTPSConnectionPool("127.0.0.1", metrics_port, ssl_context=context)

    def scheduler_metric(self, prefix: str) -> float:
        try:
            lines = self._scheduler.request("GET", "/metrics").data.decode().splitlines()
        except urllib3.exceptions.HTTPError as error:
            raise AssertionError(error) from None
        return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(prefix))


@contextmanager
def control_plane(*, fencing: bool) -> Iterator[ControlPlane]:
    programs, port = Path(Lab().lab("bin").strip()), free_port()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(apiserver(folder, "--disable-admission-plugins=TaintNodesByCondition"))
        common = f"--kubeconfig={server.kubeconfig}", "--leader-elect=false"
        controllers = "--controllers=deployment-controller,replicaset-controller", "--secure-port=0"
        stack.enter_context(process(programs / "kube-controller-manager", folder, *common, *controllers))
        serving = (
            "--bind-address=127.0.0.1",
            f"--secure-port={port}",
            "--authorization-always-allow-paths=/metrics",
        )
        stack.enter_context(process(programs / "kube-scheduler", folder, *common, *serving))
        plane = ControlPlane(server, Kubelets(server, stack, fencing=fencing), port)
        until("the scheduler", lambda: plane.scheduler_metric("process_cpu_seconds_total"))
        yield plane
