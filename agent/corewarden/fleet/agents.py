"""Asks one node's agent for a page, through port-forward."""

import itertools
import time
from collections.abc import Mapping
from http import HTTPStatus

from corewarden.backoff import backoff
from corewarden.fleet.agentpods import AgentPod
from corewarden.kube.api import ApiError
from corewarden.kube.portforward import Answer, get
from corewarden.kube.session import Session
from corewarden.model.errors import SourceError

TIMEOUT = 20.0


def fetch(
    api: Session, pod: AgentPod, path: str, timeout: float, *, limit: int, headers: Mapping[str, str] = {}
) -> bytes:
    """The page's body, of at most `limit` bytes.

    An agent answers 503 until its first pass has ended, so that answer is tried again until the timeout.
    """
    if pod.not_running:
        raise SourceError(f"its pod in namespace {pod.namespace} is not running: {pod.not_running}")
    deadline = time.monotonic() + timeout
    for failures in itertools.count(1):
        try:
            answer = get(api, pod.namespace, pod.name, pod.port, path, timeout, limit=limit, headers=headers)
        except ApiError as error:
            raise SourceError(_why_not_forwarded(error, pod.namespace)) from None
        if answer.status != HTTPStatus.SERVICE_UNAVAILABLE:
            break
        pause = backoff(failures, 0.25, 2)
        if time.monotonic() + pause > deadline or api.stopping.wait(pause):
            break
    return _body(answer, path)


def _why_not_forwarded(error: ApiError, namespace: str) -> str:
    if error.status == HTTPStatus.FORBIDDEN:
        return f"pods/portforward is forbidden in namespace {namespace}"
    if message := error.answer.get("message"):
        return f"port-forward failed: {str(message)[:400]}"
    return str(error)


def _body(answer: Answer, path: str) -> bytes:
    if answer.status == HTTPStatus.OK:
        return answer.body
    if answer.status == HTTPStatus.NOT_FOUND:
        raise SourceError(f"it serves no {path}: upgrade the agent, unless another server has taken its port")
    said = answer.body[:200].decode(errors="replace").strip()
    raise SourceError(f"{path} answered {answer.status}: {said}")
