"""The webhooks that commonly add containers to pods, and the annotations by which a pod shows that."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Injector:
    annotation: str  # The pod has an annotation whose key starts with this.
    containers: str  # The names of the containers that it adds match this pattern.
    settings: str  # It says where their resources are set.


_ISTIO = "Istio"
INJECTORS = {
    _ISTIO: Injector(
        "sidecar.istio.io/status",
        "istio-(init|validation|proxy)",
        "the template's annotations sidecar.istio.io/proxyCPU and proxyCPULimit (with proxyMemory and "
        "proxyMemoryLimit), or the mesh's global.proxy.resources",
    ),
    "Linkerd": Injector(
        "linkerd.io/proxy-version",
        "linkerd-(init|network-validator|proxy|debug)",
        "the template's annotations config.linkerd.io/proxy-cpu-request and proxy-cpu-limit, or the control "
        "plane's proxy.resources",
    ),
    "Vault": Injector(
        "vault.hashicorp.com/agent-inject-status",
        "vault-agent(-init)?",
        "the template's annotations vault.hashicorp.com/agent-requests-cpu and agent-limits-cpu",
    ),
    "Consul": Injector(
        "consul.hashicorp.com/connect-inject-status",
        "consul-(connect-inject-init|dataplane).*|envoy-sidecar.*",
        "the chart's connectInject.initContainer.resources and connectInject.sidecarProxy.resources",
    ),
    "Dapr": Injector(
        "dapr.io/enabled",
        "daprd",
        "the template's annotations dapr.io/sidecar-cpu-request and sidecar-cpu-limit",
    ),
    "Kuma": Injector("kuma.io/sidecar-injected", "kuma-(init|validation|sidecar)", "a ContainerPatch"),
    "OpenTelemetry": Injector(
        "instrumentation.opentelemetry.io/inject-",
        "opentelemetry-auto-instrumentation.*|otel-agent-.*",
        "the Instrumentation object",
    ),
    "The OpenTelemetry Collector": Injector(
        "sidecar.opentelemetry.io/inject", "otc-container", "the OpenTelemetryCollector object"
    ),
}
_ANNOTATIONS = tuple(each.annotation for each in INJECTORS.values())


def injector_of(container: str, annotations: Mapping[str, object]) -> str:
    """The name of the injector that added this container to the pod, or "" if none shows."""
    keys = [key for key in map(str, annotations) if key.startswith(_ANNOTATIONS)]
    if not keys:
        return ""
    for name, injector in INJECTORS.items():
        if any(key.startswith(injector.annotation) for key in keys):
            if re.fullmatch(injector.containers, container):
                return name
            if name == _ISTIO and container in _listed_by_istio(annotations.get(injector.annotation)):
                return name
    return ""


def _listed_by_istio(status: object) -> list[object]:
    """The containers that Istio says it has added. A custom template can give them any name."""
    try:
        lists = json.loads(str(status))
        return [*(lists.get("initContainers") or ()), *(lists.get("containers") or ())]
    except (ValueError, AttributeError, TypeError, RecursionError):
        return []
