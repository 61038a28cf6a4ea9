"""The apiserver's client for a command that a person runs. It reads kubeconfigs and retries like kubectl."""

import os
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import urllib3
from kubernetes import config

from corewarden.backoff import backoff
from corewarden.kube.api import Api, ApiError
from corewarden.kube.kubeconfig import kubeconfig_files, read_context
from corewarden.model.errors import InputError

CONNECTIONS = 64
TRIES, TRIES_IF_UNAVAILABLE = 10, 5
FIRST_PAUSE = 0.25
LONGEST_WAIT = 60.0


class Session(Api):
    def __init__(self, kubeconfig: Path | None, context: str = "") -> None:
        files = kubeconfig_files(kubeconfig)
        if not files and (context or "KUBERNETES_SERVICE_HOST" not in os.environ):
            where = os.environ.get("KUBECONFIG") or "~/.kube/config"
            raise InputError(f"there is no kubeconfig at {where}. Set KUBECONFIG, or give --kubeconfig.")
        super().__init__(files[0] if files else None)
        self._context = read_context(files, context) if files else None
        self.namespace = (self._context and self._context.namespace) or "default"
        self.stopping = threading.Event()  # Once it is set, only a deletion waits for a retry.
        self._not_before = 0.0

    def open(
        self, method: str, path: str, *, headers: Mapping[str, str] | None = None, **options: Any
    ) -> urllib3.HTTPResponse:
        """Sends a request, with retries.

        One `Retry-After` holds back every thread, because the apiserver is busy for all of them.
        """
        sent = urllib3.HTTPHeaderDict(headers or {})
        if self._context:
            sent.extend(self._context.impersonation)
            if not self._context.cluster.get("disable-compression"):
                sent.setdefault("Accept-Encoding", "gzip")
        failures = 0
        while True:
            self._wait_until(lambda: self._not_before, method)
            try:
                return super().open(method, path, headers=sent, **options)
            except ApiError as error:
                failures += 1
                if not self._prepare_retry(error, failures, method):
                    raise

    def _prepare_retry(self, error: ApiError, failures: int, method: str) -> bool:
        """True if the request is worth sending again, once any pause that is due has been arranged."""
        if error.status == 401:
            return failures == 1  # The credentials are read again for the next request.
        pause = error.retry_after or backoff(failures, FIRST_PAUSE, 5)
        retry_at = time.monotonic() + pause
        if error.status == 429 or (error.status >= 500 and error.retry_after):
            if failures >= TRIES or pause > LONGEST_WAIT:
                return False
            self._not_before = max(self._not_before, retry_at)
            return True
        # A bare 503 can concern one node's kubelet, so it holds back only its own request, and not for long.
        if error.status == 503 and failures < TRIES_IF_UNAVAILABLE:
            self._wait_until(lambda: retry_at, method)
            return True
        return False

    def _wait_until(self, moment: Callable[[], float], method: str) -> None:
        """Sleeps until the moment, which another thread may put off.

        Only a deletion waits on after Ctrl-C.
        """
        while (wait := moment() - time.monotonic()) > 0:
            if method == "DELETE":
                time.sleep(wait)
            elif self.stopping.wait(wait):
                raise ApiError("interrupted")

    def _connect(self) -> Any:
        """Connects, and loads the CA's file once. urllib3 would read it again for each port-forward."""
        client = super()._connect()
        options = client.rest_client.pool_manager.connection_pool_kw
        if options.get("ssl_context") and options["ca_certs"]:
            options["ssl_context"].load_verify_locations(options.pop("ca_certs"))
        return client

    def _load(self, settings: Any) -> None:
        settings.connection_pool_maxsize = CONNECTIONS
        if not self._context:
            super()._load(settings)
            return
        config.load_kube_config_from_dict(
            self._context.resolved(), client_configuration=settings, persist_config=False
        )
        if not settings.verify_ssl:
            # The kubeconfig has turned verification off on purpose.
            urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
