"""The chart, rendered."""

import json
import re
import shutil
from pathlib import Path
from typing import Any

import yaml

from tests.deploy.tools import CHART, run

TEMPLATE = ("template", "corewarden", CHART, "--namespace", "corewarden", "--values", "-")
OPERATOR = [f"--api-versions=monitoring.coreos.com/v1/{kind}" for kind in ("PodMonitor", "PrometheusRule")]

Json = dict[str, Any]


def by_kind(text: str) -> dict[str, Json]:
    """The objects, less hooks. Where a kind has several, all but `corewarden` are under `Kind/name`."""
    objects = [each for each in yaml.safe_load_all(text) if each and not is_hook(each)]
    kinds = [each["kind"] for each in objects]
    found = {}
    for each in objects:
        kind, name = each["kind"], each["metadata"]["name"]
        found[kind if kinds.count(kind) == 1 or name == "corewarden" else f"{kind}/{name}"] = each
    assert len(found) == len(objects)
    return found


def is_hook(item: Json) -> bool:
    return "helm.sh/hook" in item["metadata"].get("annotations", {})


def render(*flags: str, **values: Any) -> dict[str, Json]:
    return by_kind(run("helm", *TEMPLATE, *flags, stdin=json.dumps(values)))


def with_first_values(folder: Path) -> Path:
    """The chart as `helm upgrade --reuse-values` sees it: the first release's defaults replace its own."""
    chart = shutil.copytree(CHART, folder / "corewarden")
    shutil.copy(Path(__file__).with_name("values-0.1.0.yaml"), chart / "values.yaml")
    return chart


def pod_spec(objects: dict[str, Json]) -> Json:
    return objects["DaemonSet"]["spec"]["template"]["spec"]


def environment(container: Json) -> dict[str, str]:
    """As it is on a node named `worker`."""
    fields = {"spec.nodeName": "worker", "status.podIP": "192.0.2.7"}
    found: dict[str, str] = {}
    for each in container["env"]:
        if "value" in each:
            found[each["name"]] = re.sub(r"\$\((\w+)\)", lambda name: found[name[1]], each["value"])
        else:
            found[each["name"]] = fields.get(each["valueFrom"]["fieldRef"]["fieldPath"], "worker")
    return found


def host_mounts(spec: Json, container: Json) -> dict[str, Json]:
    """The container's mounts, by their path on the node."""
    paths = {volume["name"]: volume["hostPath"]["path"] for volume in spec["volumes"]}
    return {paths[mount["name"]]: mount for mount in container["volumeMounts"]}
