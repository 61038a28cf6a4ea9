"""kubelet's configuration on this node, and whether kubelet has started with it."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from corewarden.formats.kubeletconfig import (
    Json,
    judged_flags,
    merged,
    names_a_policy,
    parse_settings,
    require_known_policies,
    stated_policy,
    with_defaults,
    with_flags,
)
from corewarden.formats.kubeletfields import decode_part
from corewarden.kubelet.configfiles import ConfigFiles, read_config_files
from corewarden.linux.files import modified
from corewarden.model.errors import InputError, SourceError
from corewarden.model.kubelet import KubeletConfig

# kubelet makes the first only once its CPU and memory managers have started, but not under a moved root.
DEVICE_SOCKET, POD_RESOURCES_SOCKET = "device-plugins/kubelet.sock", "pod-resources/kubelet.sock"


def read_kubelet_config(kubelet_dir: Path, given: Path | None = None) -> KubeletConfig | None:
    """The configuration, or None if there is none. An unreadable file or a kubeconfig raises SourceError."""
    if (files := read_config_files(kubelet_dir, given)) is None:
        return None
    config = _parsed(files)
    if not files.complete:  # The part that cannot be seen may override any setting.
        return KubeletConfig(path=str(files.path))
    accepted = modified(kubelet_dir / DEVICE_SOCKET)
    started = accepted or modified(kubelet_dir / POD_RESOURCES_SOCKET) or 0
    edited = files.written > started
    return replace(config, edited=edited, accepted=accepted is not None and not edited)


@lru_cache(maxsize=1)
def _parsed(files: ConfigFiles) -> KubeletConfig:
    config = KubeletConfig(
        parts=tuple(decode_part(str(path), text, drop_in=path != files.path) for path, text in files.texts),
        flags=judged_flags(files.flags),
        path=_places(files),
    )
    settings: Json = {}
    where: object = config.path
    try:
        for where, text in files.texts:  # noqa: B007
            document = parse_settings(text)
            stated_policy(document)  # A bad value is thus blamed on its own file.
            settings = merged(settings, document)
        where = config.path
        settings = with_flags(settings, files.flags)
        stated = stated_policy(settings)
        require_known_policies(settings)
    except SourceError as error:
        raise SourceError(f"{where}: {error}") from None
    except InputError as error:
        return replace(config, unreadable=f"{where}: {error}")
    return replace(config, stated=stated, policy=with_defaults(stated))


def _places(files: ConfigFiles) -> str:
    """A phrase for where the settings come from."""
    places = [str(files.path)]
    if len(files.texts) > 1:
        places.append("a drop-in")
    if names_a_policy(files.flags):
        places.append("kubeadm-flags.env")
    return " or ".join(places)
