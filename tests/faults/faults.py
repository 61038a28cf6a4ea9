"""Each fault is a generator: it breaks something, yields a `Broken`, and mends it."""

import errno
import os
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace

from corewarden.kube import api, podwatch
from corewarden.runtime import cri
from tests.agent.harness import wait_for


@dataclass(frozen=True)
class Broken:
    down: str = ""  # the source that the agent must report as down
    again: Callable[[], object] = lambda: None  # repeated after each of kubelet's steps


def _cut_off(world):
    """An open watch outlives most refusals, so it is broken too."""
    world.node.api.drop_connections()
    wait_for(lambda: world.rig.agent.watcher.problem)
    return Broken("apiserver")


def _new_watch(world):
    requests = world.node.api.requests
    before = requests["watch pods"]
    world.node.api.drop_connections()
    wait_for(lambda: requests["watch pods"] > before)


def apiserver_down(world, patch):
    world.node.api.stop()
    yield _cut_off(world)
    world.node.api.start()


def apiserver_slow(world, patch):
    world.node.api.delay = 0.03
    yield Broken(again=world.node.api.drop_connections)
    world.node.api.delay = 0


def apiserver_slower_than_the_deadline(world, patch):
    patch.setitem(api.Api.open.__kwdefaults__, "read_timeout", 0.05)
    world.node.api.delay = 1
    yield _cut_off(world)
    world.node.api.delay = 0


def _answering(status):
    def fault(world, patch):
        world.node.api.fail_with = status
        yield _cut_off(world)
        world.node.api.fail_with = 0

    fault.__name__ = f"apiserver_answers_{status}"
    return fault


def watch_expires(world, patch):
    lists = world.node.api.requests["list pods"]
    yield Broken(again=world.node.cluster.compact)
    wait_for(lambda: world.node.api.requests["list pods"] > lists)


def token_rotates(world, patch):
    def rotate():
        world.node.api.rotate_token()
        _new_watch(world)

    yield Broken(again=rotate)


def watch_falls_silent(world, patch):
    """The agent has to give the watch up by itself."""
    patch.setattr(podwatch, "SILENCE", 0.3)
    patch.setattr(podwatch, "WATCH_SECONDS", (1, 1))

    def silence():
        _new_watch(world)
        world.rig.catch_up()
        world.node.api.silence_watches()

    silence()
    # The node shows nothing of a pod that has not started, so only the deadline can bring this one to light.
    pending = world.node.create(world.residents[1].manifest)
    wait_for(lambda: (view := world.rig.agent.watcher.view()) and pending.uid in view.pods)
    pending.settle()
    silence()
    yield Broken()
    world.rig.catch_up()
    patch.undo()
    _new_watch(world)


def runtime_hangs(world, patch):
    patch.setattr(cri, "LIST_TIMEOUT", 0.02)
    world.node.runtime.server.hang()
    yield Broken("cri")
    world.node.runtime.server.hang(False)


def runtime_is_down(world, patch):
    world.node.runtime.stop()
    yield Broken("cri")
    world.node.runtime.start()


def runtime_restarts_on_a_new_socket(world, patch):
    def restart():
        world.node.runtime.stop()
        world.node.runtime.start()

    yield Broken(again=restart)


def runtime_lists_nothing(world, patch):
    world.node.runtime.lists_nothing = True
    yield Broken("cri")
    world.node.runtime.lists_nothing = False


def _replying(mebibytes, down):
    def fault(world, patch):
        runtime = world.node.runtime
        yield Broken(down, lambda: runtime.pad((mebibytes << 20) // len(runtime.containers)))
        assert bool(world.look(0.1).node_state.health["cri"]) == bool(down)
        runtime.pad(0)

    fault.__name__ = f"runtime_replies_with_{mebibytes}_mib"
    return fault


def cgroups_vanish_in_mid_read(world, patch):
    """A pod goes just as the agent opens, reads or lists one of its cgroups."""
    main, due, vanished = threading.current_thread(), set(), []

    def vanish(path):
        if not world.in_pass or threading.current_thread() is not main or not due:
            return False
        for pod in world.visitors:
            if pod.cgroup in str(path) and world.random.random() < 0.5:
                due.clear()
                vanished.append(pod.delete(force=world.random.random() < 0.5).settle())
                return True
        return False

    def before(call):
        def hooked(path, *args, **options):
            if vanish(path) and len(vanished) % 2:  # what cgroupfs says of a file that was open meanwhile
                raise OSError(errno.ENODEV, os.strerror(errno.ENODEV))
            return call(path, *args, **options)

        return hooked

    patch.setattr(os, "open", before(os.open))
    patch.setattr(os, "scandir", before(os.scandir))
    yield Broken(again=lambda: due.add(world.node.run(world.residents[1].manifest).uid))
    assert vanished


def containers_vanish_between_two_calls(world, patch):
    call = cri.Channel.call

    def hooked(channel, method, *args):
        if method in ("ListPodSandbox", "UpdateContainerResources") and world.visitors and due:
            due.clear()
            world.random.choice(world.visitors).delete().settle()
        return call(channel, method, *args)

    due = set()
    patch.setattr(cri.Channel, "call", hooked)
    yield Broken(again=lambda: due.add(world.node.run(world.residents[1].manifest).uid))


def checkpoint_is_torn(world, patch):
    cpu = world.node.kubelet.cpu
    yield Broken("cpu_checkpoint", lambda: (cpu.save(), cpu.tear_checkpoint()))
    cpu.save()


def checkpoint_is_missing(world, patch):
    cpu = world.node.kubelet.cpu
    yield Broken("cpu_checkpoint", lambda: cpu.checkpoint.unlink(missing_ok=True))
    cpu.save()


def disk_is_full(world, patch):
    def full(_descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    patch.setattr(os, "fsync", full)
    yield Broken()


def clock_jumps(world, patch):
    """The agent's wall clock leaps both ways, while the apiserver's does not; its own time leaps ahead."""
    offset = [0.0]
    shifted = SimpleNamespace(**vars(time))
    shifted.time = lambda: time.time() + offset[0]
    shifted.time_ns = lambda: int(shifted.time() * 1e9)
    for name, module in list(sys.modules.items()):
        if name.startswith("corewarden.") and ".sim." not in name and getattr(module, "time", None) is time:
            patch.setattr(module, "time", shifted)

    def jump():
        offset[0] = world.random.choice([-1, 1]) * world.random.choice([90, 86400, 40 * 365 * 86400])
        world.rig.now += 86400

    yield Broken(again=jump)


FAULTS = (
    apiserver_down,
    apiserver_slow,
    apiserver_slower_than_the_deadline,
    *map(_answering, (401, 410, 429, 500)),
    watch_expires,
    token_rotates,
    watch_falls_silent,
    runtime_hangs,
    runtime_is_down,
    runtime_restarts_on_a_new_socket,
    runtime_lists_nothing,
    _replying(5, down=""),
    _replying(17, down="cri"),
    cgroups_vanish_in_mid_read,
    containers_vanish_between_two_calls,
    checkpoint_is_torn,
    checkpoint_is_missing,
    disk_is_full,
    clock_jumps,
)
