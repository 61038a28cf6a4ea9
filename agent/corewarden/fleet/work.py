"""Runs one job for each node, a bounded number at a time."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Protocol, TypeVar

from corewarden.kube.session import CONNECTIONS

T = TypeVar("T")
R = TypeVar("R")


class Track(Protocol):
    """Passes the items on, and may show a progress bar meanwhile."""

    def __call__(self, items: Iterable[T], label: str, length: int | None = None) -> Iterable[T]: ...


@dataclass(frozen=True, slots=True)
class Listener:
    """How work on many nodes speaks to the user while it runs."""

    track: Track
    note: Callable[[str], None]
    warn: Callable[[str], None]  # A warning makes the answer incomplete, and a note does not.


def in_parallel(job: Callable[[T], R], items: Sequence[T], stopping: threading.Event) -> Iterator[R]:
    """The jobs' results, in the order in which they end.

    The threads are daemons. With an executor's, Ctrl-C would wait for every request that is under way.
    """
    waiting, lock = iter(items), threading.Lock()
    results: SimpleQueue[R | Exception] = SimpleQueue()

    def work() -> None:
        while not stopping.is_set():
            with lock:
                if (item := next(waiting, None)) is None:
                    return
            try:
                results.put(job(item))
            except Exception as error:
                results.put(error)

    for _ in items[:CONNECTIONS]:
        threading.Thread(target=work, daemon=True).start()
    for _ in items:
        if isinstance(result := results.get(), Exception):
            raise result
        yield result
