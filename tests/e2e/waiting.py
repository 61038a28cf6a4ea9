"""Emulation is slow and uneven, so scenarios wait for conditions and never for a time."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event
from typing import TypeVar

T = TypeVar("T")
POLL = 1


def until(what: str, probe: Callable[[], T], timeout: float = 180) -> T:
    """The probe's first true value. An assertion that fails inside it means "not yet"."""
    began = time.monotonic()
    while True:
        try:
            if last := probe():
                return last
            why = f"last saw {last!r}"
        except AssertionError as error:
            why = str(error)
        if (waited := time.monotonic() - began) > timeout:
            raise AssertionError(f"waited {timeout:g} s for {what}: {why}")
        time.sleep(min(0.05 + waited / 4, POLL))


def eventually(check: Callable[[], object], timeout: float = 180) -> None:
    """Run a function of assertions until they all hold. It serves as a decorator, too."""
    until(check.__name__.replace("_", " "), lambda: check() or True, timeout)


@contextmanager
def sampling(probe: Callable[[], T], every: float = 2) -> Iterator[list[T]]:
    """The probe's values, from the start of the block to its end. If the probe fails, so does the block."""
    samples = [probe()]
    done = Event()

    def sample() -> None:
        while not done.wait(every):
            samples.append(probe())

    with ThreadPoolExecutor(1) as pool:
        sampler = pool.submit(sample)
        try:
            yield samples
        finally:
            done.set()
        sampler.result()
    samples.append(probe())
