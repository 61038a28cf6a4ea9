"""Flags, and the settings that they give."""

import re
import socket
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import click

from corewarden.allocate.cpus import check_options
from corewarden.export import logs
from corewarden.model.errors import InputError, quoted
from corewarden.settings import OneOf, Settings


class Flag(click.Option):
    """An option that falls back on its COREWARDEN_* variable, then on `default`. Empty means the default."""

    def __init__(
        self,
        name: str,
        parse: Callable[[str], Any],
        default: str | None,
        meaning: str,
        metavar: str | None = None,
        short: str = "",
    ) -> None:
        bare: dict[str, Any] = {"is_flag": False, "flag_value": "true"} if parse is click.BOOL else {}
        super().__init__(
            [f"--{name.replace('_', '-')}", *short.split()],
            type=parse,
            default=default,
            show_default=bool(default),
            envvar=f"COREWARDEN_{name.upper()}",
            show_envvar=True,
            help=meaning,
            metavar="[true|false]" if bare else metavar,
            **bare,
        )

    def type_cast_value(self, ctx: click.Context, value: Any) -> Any:
        return super().type_cast_value(ctx, value or self.default)


SETTINGS = {field.name: Flag(field.name, **field.metadata) for field in fields(Settings)}
OUTPUT = Flag("output", OneOf(["text", "json"]), "text", "The form of the report.", short="-o")


def label(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", text):
        raise InputError(f"{quoted(text)} is not a name of lower-case letters, digits and hyphens")
    return text


def node_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9.-]{1,253}", text):
        raise InputError(f"{quoted(text)} is not a node's name: see `kubectl get nodes`")
    return text


def host_folder(text: str) -> str:
    if not text.startswith("/"):
        raise InputError(f"{quoted(text)} is not an absolute path")
    return text


def settings_from(values: dict[str, Any], *, this_node: bool = True) -> Settings:
    """Builds and checks the settings, and sets up the log."""
    if this_node and not values.get("node_name"):
        values = values | {"node_name": socket.gethostname().lower()}
    settings = Settings(**values)
    check_options(settings.cpu_policy_options, settings.topology_policy)
    logs.configure(settings.log_level, settings.log_format)
    return settings
