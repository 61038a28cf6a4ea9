"""A person's kubeconfig, read as kubectl reads it.

Python's client takes the last file's current context where kubectl takes the first, hides a credential
plugin's prompts, goes on without credentials when the plugin fails, and ignores impersonation.
"""

import json
import os
import subprocess
import sys
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from corewarden.kube.api import Json
from corewarden.linux.files import read_bytes, read_given
from corewarden.model.errors import InputError, SourceError, quoted

MAX_BYTES = 16 << 20
_FILES = "certificate-authority", "client-certificate", "client-key", "tokenFile"
_STATIC = "token", "tokenFile", "client-certificate", "client-certificate-data", "username"
_FOR_PLUGINS = (
    "server",
    "tls-server-name",
    "insecure-skip-tls-verify",
    "certificate-authority-data",
    "proxy-url",
)


@dataclass(frozen=True, slots=True)
class Context:
    cluster: Json
    user: Json
    namespace: str

    def resolved(self) -> Json:
        """A kubeconfig of only this context, with any credential plugin replaced by its output."""
        user = {key: value for key, value in self.user.items() if key != "exec"}
        if "exec" in self.user and user.keys().isdisjoint(_STATIC):
            user |= _run_plugin(self.user["exec"], self.cluster)
        return {
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [{"name": "it", "cluster": self.cluster}],
            "users": [{"name": "it", "user": user}],
        }

    @property
    def impersonation(self) -> list[tuple[str, str]]:
        """The HTTP headers that ask for the user's impersonation."""
        user = self.user
        headers = [("User", user.get("as")), ("Uid", user.get("as-uid"))]
        headers += (("Group", group) for group in user.get("as-groups", ()))
        return [(f"Impersonate-{name}", str(value)) for name, value in headers if value]


def kubeconfig_files(given: Path | None) -> list[Path]:
    if given:
        return [given]
    names = os.environ.get("KUBECONFIG") or "~/.kube/config"
    paths = (Path(name).expanduser() for name in names.split(os.pathsep) if name)
    return [path for path in paths if os.path.lexists(path)]


def read_context(files: Sequence[Path], name: str) -> Context:
    """Reads the named context, or the current one. If two files set the same thing, the first counts."""
    named: dict[str, dict[str, Json]] = {"context": {}, "cluster": {}, "user": {}}
    for path in files:
        try:
            document = yaml.safe_load(b"".join(read_given(path, MAX_BYTES))) or {}
            name = name or str(document.get("current-context") or "")
            for kind, known in named.items():
                for entry in document.get(f"{kind}s") or ():
                    known.setdefault(str(entry["name"]), _anchored(entry.get(kind) or {}, path))
        except SourceError as error:
            raise InputError(f"cannot read the kubeconfig {path}: {error.why}") from None
        except (yaml.YAMLError, RecursionError):
            # The parser's message is left out, because it quotes the file and so its credentials.
            raise InputError(f"the kubeconfig {path} is not valid YAML") from None
        except (AttributeError, KeyError, TypeError):
            raise InputError(f"{path} is not a kubeconfig") from None
    if name not in named["context"]:
        lacks = f"no context {quoted(name)}" if name else "no current context"
        raise InputError(f"the kubeconfig has {lacks}. Give --context one of `kubectl config get-contexts`.")
    context = named["context"][name]
    cluster = named["cluster"].get(str(context.get("cluster")), {})
    if not cluster.get("server"):
        raise InputError(f"the kubeconfig names no server for the context {quoted(name)}")
    return Context(
        cluster, named["user"].get(str(context.get("user")), {}), str(context.get("namespace", ""))
    )


def _anchored(entry: Json, file: Path) -> Json:
    """The entry with its paths made absolute from the file's folder. As in Go, empty values are dropped."""
    entry, folder = {key: value for key, value in entry.items() if value}, file.absolute().parent
    entry |= {key: str(folder / entry[key]) for key in _FILES if key in entry}
    if os.sep in entry.get("exec", {}).get("command", ""):
        entry["exec"] = entry["exec"] | {"command": str(folder / entry["exec"]["command"])}
    return entry


def _run_plugin(plugin: Json, cluster: Json) -> Json:
    command = str(plugin.get("command"))
    what = f"the kubeconfig's credential plugin {quoted(command, 200)}"
    interactive = plugin.get("interactiveMode") != "Never" and bool(sys.stdin) and sys.stdin.isatty()
    if plugin.get("interactiveMode") == "Always" and not interactive:
        raise SourceError(f"{what} needs a terminal on standard input")
    spec: Json = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(cluster)
    request = {"kind": "ExecCredential", "apiVersion": plugin.get("apiVersion"), "spec": spec}
    variables = {each["name"]: str(each["value"]) for each in plugin.get("env") or ()}
    try:
        done = subprocess.run(
            [command, *map(str, plugin.get("args") or ())],
            env={**os.environ, **variables, "KUBERNETES_EXEC_INFO": json.dumps(request)},
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
        )
    except OSError as error:
        hint = " ".join(str(plugin.get("installHint") or "").split())
        raise SourceError(f"cannot run {what}: {error.strerror}. {hint}".rstrip()) from None
    if done.returncode:
        raise SourceError(f"{what} failed with exit code {done.returncode}")
    try:
        status = json.loads(done.stdout)["status"]
        user = {"token": status["token"]} if status.get("token") else {}
        if status.get("clientCertificateData") or not user:
            user["client-certificate-data"] = b64encode(status["clientCertificateData"].encode()).decode()
            user["client-key-data"] = b64encode(status["clientKeyData"].encode()).decode()
    except (ValueError, KeyError, TypeError, AttributeError):
        raise SourceError(f"{what} printed no ExecCredential with a token or a certificate") from None
    return user


def _cluster_info(cluster: Json) -> Json:
    info: dict[str, Any] = {key: cluster[key] for key in _FOR_PLUGINS if key in cluster}
    if file := cluster.get("certificate-authority"):
        info.setdefault("certificate-authority-data", b64encode(read_bytes(file, MAX_BYTES)).decode())
    for each in cluster.get("extensions", ()):
        if each.get("name") == "client.authentication.k8s.io/exec":
            info["config"] = each.get("extension")
    return info
