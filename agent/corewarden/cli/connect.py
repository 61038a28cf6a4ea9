"""What the commands that ask a cluster share: the session, and the progress bar."""

import gc
import shlex
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

import click

from corewarden.cli.output import tell
from corewarden.fleet.work import Listener
from corewarden.kube.session import Session

T = TypeVar("T")


@contextmanager
def connect(kubeconfig: Path | None, context: str) -> Iterator[Session]:
    with ExitStack() as stack:
        # These signals act as Ctrl-C does, so that they too remove the probes.
        for number in signal.SIGTERM, signal.SIGHUP:
            if signal.getsignal(number) is signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        # Decoded JSON has no cycles, and looking for them in each page costs half as much as decoding it.
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(200_000)
        yield stack.enter_context(closing(Session(kubeconfig, context)))


def _track(items: Iterable[T], label: str, length: int | None = None) -> Iterable[T]:
    """Passes the items on, with a progress bar if standard error is a terminal."""
    return _with_bar(items, label, length) if sys.stderr.isatty() else items


def _with_bar(items: Iterable[T], label: str, length: int | None) -> Iterator[T]:
    rest = iter(items)
    # A list's bar waits for the first item, because until then a credential plugin may be prompting.
    first = [] if length else list(islice(rest, 1))
    steps = 1 if length else 100
    try:
        with click.progressbar(
            chain(first, rest), length, f"{label:<6}", show_pos=True, file=sys.stderr, update_min_steps=steps
        ) as bar:
            yield from bar
    finally:
        with suppress(OSError):
            click.echo("\x1b[A\x1b[2K", nl=False, err=True)  # The report begins where the bar was.


LISTENER = Listener(_track, note=tell, warn=tell)


def kubectl_flags(kubeconfig: Path | None, context: str) -> str:
    """What an offered command needs to reach the cluster that was asked, and not the current one."""
    given = {"--kubeconfig": kubeconfig, "--context": context}
    return shlex.join(f"{flag}={value}" for flag, value in given.items() if value)
