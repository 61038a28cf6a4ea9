"""Refuses a pod template that the apiserver could not decode, or whose resources it would refuse.

This is not the whole of the API's schema. It covers the fields that decide a finding, and those in which
YAML often makes a number or a boolean of what was meant as text.
"""

import re
from collections import Counter
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

import msgspec

from corewarden.formats.documents import part, sequence
from corewarden.model.errors import InputError, quoted

_Text = str | None  # Go decodes null as the empty value of any type.
_Texts = dict[str, _Text] | None
_Quantities = dict[str, str | int | float | None] | None
_RESOURCE = re.compile(r"cpu|memory|ephemeral-storage|hugepages-.+|.+/.+")
_SIMILARITY = 0.85  # No two fields of a container or a pod are as alike as this.


class _Metadata(msgspec.Struct, rename="camel"):
    name: _Text = None
    generate_name: _Text = None
    namespace: _Text = None
    labels: _Texts = None
    annotations: _Texts = None


class _Resources(msgspec.Struct, forbid_unknown_fields=True):
    limits: _Quantities = None
    requests: _Quantities = None
    claims: list[Any] | None = None


class _Variable(msgspec.Struct):
    name: _Text = None
    value: _Text = None


class _Port(msgspec.Struct, rename="camel"):
    container_port: int | None = None


class _Container(msgspec.Struct, rename="camel"):
    name: _Text = None
    image: _Text = None
    command: list[_Text] | None = None
    args: list[_Text] | None = None
    env: list[_Variable] | None = None
    ports: list[_Port] | None = None
    resources: _Resources | None = None
    restart_policy: _Text = None


class _PodSpec(msgspec.Struct, rename="camel"):
    containers: list[_Container] | None = None
    init_containers: list[_Container] | None = None
    resources: _Resources | None = None
    overhead: _Quantities = None
    node_selector: _Texts = None
    host_network: bool | None = None
    termination_grace_period_seconds: int | None = None


class _Template(msgspec.Struct):
    metadata: _Metadata | None = None
    spec: _PodSpec | None = None


def check_template(metadata: object, spec: object) -> None:
    """Raise InputError, naming the field, if the apiserver would refuse this template."""
    try:
        msgspec.convert({"metadata": metadata, "spec": spec}, _Template)
    except msgspec.ValidationError as error:
        hint = ". Put the value in quotes." if str(error).startswith("Expected `str") else ""
        raise InputError(f"the apiserver would refuse it: {str(error).replace('$.', '')}{hint}") from None
    containers = [*sequence(spec, "initContainers"), *sequence(spec, "containers")]
    for key in part(spec):
        _refuse_misspelling(key, ("initContainers", "resources"))
    for container in containers:
        _check_resources(part(container, "resources"))
        for key in container:
            if key in ("limits", "requests"):
                raise InputError(f"a container has `{key}` outside `resources`. Is it indented wrongly?")
            _refuse_misspelling(key, ("resources", "restartPolicy"))
    for name, count in Counter(container.get("name") for container in containers).items():
        if name and count > 1:
            raise InputError(f"{count} of its containers are named {quoted(name)}")


def _check_resources(resources: object) -> None:
    for side in "limits", "requests":
        for name, quantity in part(resources, side).items():
            if not _RESOURCE.fullmatch(name):
                raise InputError(f"{quoted(name)} is not a resource such as cpu, memory or example.com/gpu")
            if not str(quantity).isprintable():
                raise InputError(f"{quoted(quantity)} is not a quantity such as 2, 500m or 256Mi")


@lru_cache(maxsize=256)
def _refuse_misspelling(key: str, fields: tuple[str, ...]) -> None:
    """Refuse a misspelt field, which would hide a finding. Other unknown fields may be new, and pass."""
    for field in fields:
        if key != field and get_close_matches(key[:40].lower(), [field.lower()], cutoff=_SIMILARITY):
            raise InputError(f"it has the unknown field {quoted(key)}. Is `{field}` meant?")
