"""Requests to the apiserver, in raw JSON.

The `kubernetes` client supplies the configuration, TLS and token refresh. It is imported at the first
request, because that takes a third of the agent's start, and registering with NRI must not wait for it.
"""

import json
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlencode, urlsplit
from urllib.request import getproxies

import urllib3
import yaml

from corewarden import __version__
from corewarden.kube.tls import tls_context
from corewarden.linux.files import read_text
from corewarden.model.errors import CorewardenError, InputError, SourceError

CONNECT_TIMEOUT = 5.0
READ_TIMEOUT = 30.0

Json = dict[str, Any]
# Reading an object of an unexpected shape raises one of these.
MALFORMED = InputError, AttributeError, KeyError, TypeError


class ApiError(SourceError):
    def __init__(
        self, message: str, status: int = 0, retry_after: float = 0.0, answer: Json | None = None
    ) -> None:
        super().__init__(message)
        self.status = status  # It is 0 if there was no answer.
        self.retry_after = retry_after
        self.answer = answer or {}  # This is the apiserver's Status object.


class SilenceError(ApiError):
    """The connection is open, but nothing arrived in time."""


def describe(error: Exception) -> str:
    known = isinstance(error, CorewardenError)
    return str(error) if known else f"the apiserver's answer was not understood: {error!r}"


class Api:
    def __init__(self, kubeconfig: Path | None) -> None:
        self._kubeconfig = kubeconfig
        self._lock = threading.Lock()
        self._client: Any = None

    def request(self, method: str, path: str, **options: Any) -> Json:
        response = self.open(method, path, **options)
        with transport_errors():
            return decode(response.data)

    def open(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, str] | None = None,
        body: object = None,
        content_type: str = "application/json",
        read_timeout: float = READ_TIMEOUT,
        headers: Mapping[str, str] | None = None,
    ) -> urllib3.HTTPResponse:
        """Sends a request, and returns the successful response with its body unread."""
        client, credentials = self._credentials()
        headers = urllib3.HTTPHeaderDict(headers or {}) | credentials
        headers.setdefault("Accept", "application/json")
        headers["User-Agent"] = f"corewarden/{__version__}"
        if body is not None:
            headers["Content-Type"] = content_type
        url = client.configuration.host.rstrip("/") + path + (f"?{urlencode(query)}" if query else "")
        with transport_errors():
            sent = client.call_api(method, url, headers, body, None, (CONNECT_TIMEOUT, read_timeout))
            response: urllib3.HTTPResponse = sent.response
            if response.status < 300:
                return response
            answer: Json = {}
            with suppress(ApiError):
                answer = decode(response.data)
        detail = str(answer.get("message", ""))[:400] or response.reason
        if response.status == 401 and client is self._client:
            self.close()  # The token may have been rotated, so the next request reads it again.
        wait = response.headers.get("Retry-After", "")
        said = f"the apiserver answered {response.status} to {method} {path}: {detail}"
        raise ApiError(said, response.status, float(wait) if wait.isdecimal() else 0.0, answer)

    def close(self) -> None:
        with self._lock:
            client, self._client = self._client, None
        if client:
            client.rest_client.close()

    def _credentials(self) -> tuple[Any, dict[str, str]]:
        with self._lock:
            try:
                self._client = self._client or self._connect()
                auth = self._client.configuration.auth_settings().values()
            except SourceError as error:
                raise ApiError(str(error)) from None
            except yaml.YAMLError:
                # The parser's own message quotes the file, which holds credentials.
                raise ApiError(f"the kubeconfig {self._kubeconfig} is not valid YAML") from None
            except Exception as error:
                # For a file of the wrong shape, the loader can raise any kind of error.
                what = f"kubeconfig {self._kubeconfig}" if self._kubeconfig else "pod's service account"
                raise ApiError(f"cannot use the {what}: {error}") from None
            return self._client, {each["key"]: each["value"] for each in auth if each["value"]}

    def _connect(self) -> Any:
        from kubernetes.client import Configuration
        from kubernetes.utils.keepalive import tcp_keepalive_socket_options

        settings = Configuration(proxy="")
        self._load(settings)
        if settings.proxy:
            settings.no_proxy = ""  # NO_PROXY does not overrule a kubeconfig's proxy.
        if proxy := settings.proxy or _environment_proxy(settings.host):
            _use_proxy(settings, proxy)
        # A watch can be quiet for minutes. With these, the kernel finds a dead peer within a minute.
        settings.socket_options = tcp_keepalive_socket_options(idle=30, interval=10, count=3)
        settings.retries = False  # The callers retry, with their own back-off.
        return _client_for(settings)

    def _load(self, settings: Any) -> None:
        from kubernetes import config

        if self._kubeconfig:
            try:
                read_text(self._kubeconfig)
            except SourceError as error:
                raise SourceError(f"{error}. Check --kubeconfig.") from None
            config.load_kube_config(
                str(self._kubeconfig), client_configuration=settings, persist_config=False
            )
        elif "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(settings)
        else:
            raise SourceError("not running in a pod, so there is no service account: give --kubeconfig")


def _client_for(settings: Any) -> Any:
    from kubernetes.client import ApiClient

    try:
        client = ApiClient(settings)
    except ImportError:
        raise SourceError("a SOCKS proxy needs the package PySocks: install it beside corewarden") from None
    if settings.host.startswith("https:"):
        # The client has no setting for an SSL context. Threads share this one, so no connection may load a
        # key into it.
        options = client.rest_client.pool_manager.connection_pool_kw
        options.update(ssl_context=tls_context(settings), cert_file=None, key_file=None)
    return client


def _environment_proxy(server: str) -> str | None:
    """The proxy that kubectl would choose. Python's client would send even loopback traffic to it."""
    url = urlsplit(server)
    with suppress(ValueError):
        if url.hostname == "localhost" or ip_address(url.hostname or "").is_loopback:
            return None
    return getproxies().get(url.scheme)


def _use_proxy(settings: Any, proxy: str) -> None:
    """Sets the proxy as Go does: its scheme is optional, and a user and password in it are sent."""
    settings.proxy = proxy if "://" in proxy else f"http://{proxy}"
    url = urlsplit(settings.proxy)
    if url.username and url.scheme.startswith("http"):
        login = f"{unquote(url.username)}:{unquote(url.password or '')}"
        settings.proxy_headers = urllib3.make_headers(proxy_basic_auth=login)
        settings.proxy = url._replace(netloc=url.netloc.rpartition("@")[2]).geturl()


@contextmanager
def transport_errors() -> Iterator[None]:
    from kubernetes.client.exceptions import ApiException

    try:
        yield
    except (urllib3.exceptions.HTTPError, ApiException, OSError, ValueError) as error:
        cause = error.__cause__ if isinstance(error.__cause__, OSError) else error
        kind = SilenceError if isinstance(error, urllib3.exceptions.ReadTimeoutError) else ApiError
        raise kind(f"no answer from the apiserver: {' '.join(str(cause).split())}") from None


def decode(data: bytes | bytearray) -> Json:
    try:
        decoded = json.loads(data)
    except (ValueError, RecursionError):
        decoded = None
    if not isinstance(decoded, dict):
        raise ApiError("the apiserver's answer is not a JSON object: is a proxy in the way?")
    return decoded
