"""`corewarden cluster`: every node at once."""

import gc
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

import click

from corewarden.cli.check import exit_code, wants_colour, write
from corewarden.export.terminal import printable
from corewarden.fleet.output import json_lines, text
from corewarden.fleet.results import ClusterSource
from corewarden.fleet.survey import Request, survey
from corewarden.kube.session import Session

T = TypeVar("T")


def cluster(*, source: str | None, kubeconfig: Path | None, context: str, output: str, **request: Any) -> int:
    warnings = []

    def warn(message: str) -> None:
        warnings.append(message)
        with suppress(OSError):  # the terminal has hung up
            print(f"corewarden: {printable(message)}", file=sys.stderr)

    with ExitStack() as stack:
        for number in signal.SIGTERM, signal.SIGHUP:  # these too must remove the probes
            if signal.getsignal(number) is signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        # Decoded JSON has no cycles, and looking for them in each page costs half as much as decoding it.
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(200_000)
        api = stack.enter_context(closing(Session(kubeconfig, context)))
        results = survey(api, Request(ClusterSource(source) if source else None, **request), _track, warn)
        for line in json_lines(results) if output == "json" else [text(results, colour=wants_colour())]:
            write(line)
    complete = not (warnings or any(result.error for result in results))
    return exit_code((finding for result in results for finding in result.findings), complete=complete)


def _track(items: Iterable[T], label: str, length: int | None = None) -> Iterable[T]:
    return _with_bar(items, label, length) if sys.stderr.isatty() else items


def _with_bar(items: Iterable[T], label: str, length: int | None) -> Iterator[T]:
    """It is drawn from the first item on: until then a credential plugin may be prompting."""
    rest = iter(items)
    first = [] if length else list(islice(rest, 1))
    steps = 1 if length else 100
    try:
        with click.progressbar(
            chain(first, rest), length, f"{label:<6}", show_pos=True, file=sys.stderr, update_min_steps=steps
        ) as bar:
            yield from bar
    finally:
        with suppress(OSError):
            click.echo("\x1b[A\x1b[2K", nl=False, err=True)  # the report begins where the bar was
