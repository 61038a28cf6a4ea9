"""The chart's admission policies, installed by helm on a real apiserver."""

import json
import re
import subprocess

from tests.deploy.tools import CHART
from tests.e2e.apiserver import ApiServer, Json, Reply
from tests.e2e.pods import leaky
from tests.e2e.waiting import until

ACTIONS = "fix", "warn", "deny"  # fix first, so that it meets an apiserver that has compiled no policy
MARK = "corewarden/unpinned-init"
GROUPS = {
    **dict.fromkeys(("Pod", "ReplicationController"), "v1"),
    **dict.fromkeys(("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"), "apps/v1"),
    **dict.fromkeys(("Job", "CronJob"), "batch/v1"),
}
TEMPLATED = tuple(kind for kind in GROUPS if kind != "Pod")


def install(api: ApiServer, release: str, **values: object) -> subprocess.CompletedProcess[str]:
    return api.helm("upgrade", "--install", release, str(CHART), "--values=-", stdin=json.dumps(values))


def install_each_action(api: ApiServer) -> None:
    """Each in force in the namespace of its name, and in any other that is labelled `leaks=ACTION`."""
    for action in ACTIONS:
        api.namespace(action, leaks=action)
        admission = {"initLeak": action, "namespaceSelector": {"matchLabels": {"leaks": action}}}
        done = install(api, action, daemonSet=False, admission=admission)
        assert done.returncode == 0, done.stderr
    until("the fix", lambda: marked(submit(api, "fix", leaky())), 60)
    for action in ("warn", "deny"):
        for probe in (leaky(), workload("Job", leaky())):
            until(action, lambda action=action, probe=probe: advice(submit(api, action, probe)), 60)


def workload(kind: str, of: Json) -> Json:
    """A workload of this kind whose template is that pod."""
    labels = {"app": of["metadata"]["name"]}
    annotations = of["metadata"].get("annotations", {})
    template = {"metadata": {"labels": labels, "annotations": annotations}, "spec": of["spec"]}
    spec: Json = {"selector": {"matchLabels": labels}, "template": template}
    if kind == "ReplicationController":
        spec["selector"] = labels
    elif GROUPS[kind] == "batch/v1":
        spec = {"template": template | {"spec": of["spec"] | {"restartPolicy": "Never"}}}
        spec = spec if kind == "Job" else {"schedule": "@daily", "jobTemplate": {"spec": spec}}
    return {"apiVersion": GROUPS[kind], "kind": kind, "metadata": {"name": labels["app"]}, "spec": spec}


def annotated(made: Json, annotations: dict[str, str]) -> Json:
    return made | {"metadata": made["metadata"] | {"annotations": annotations}}


def collection(namespace: str, kind: str) -> str:
    root = "api" if GROUPS[kind] == "v1" else "apis"
    return f"/{root}/{GROUPS[kind]}/namespaces/{namespace}/{kind.lower()}s"


def submit(api: ApiServer, namespace: str, made: Json, *, keep: bool = False) -> Reply:
    return api.attempt("POST", collection(namespace, made["kind"]) + ("" if keep else "?dryRun=All"), made)


def advice(reply: Reply) -> dict[str, str]:
    """The init containers that a refusal or a warning names, with the value given for each."""
    text = " ".join([reply.body.get("message", ""), *reply.warnings]).replace('\\"', '"')
    return dict(re.findall(r'init container "([\w-]+)" to (\w+)', text))


def marked(reply: Reply) -> dict[str, str]:
    """The init containers that an admitted pod's annotation names, with the CPU limit of each."""
    assert reply.ok, reply.body["message"]
    names = reply.body["metadata"].get("annotations", {}).get(MARK, "").split(",")
    inits = reply.body["spec"].get("initContainers", ())
    return {c["name"]: c["resources"]["limits"]["cpu"] for c in inits if c["name"] in names}
