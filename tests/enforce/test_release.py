"""`release` on a disk that takes no write."""

import errno
import os
import subprocess
from pathlib import Path

import pytest

from corewarden.cli.release import release
from corewarden.demo.sim.manifest import app, best_effort, guaranteed
from corewarden.model.shield import Part
from tests.agent.harness import ALL_CPUS, COMMAND, environment
from tests.enforce.test_shield import World
from tests.sim.host import Host


@pytest.fixture
def left(make_node, manage):
    """A node that a stopped agent has left pinned and wholly shielded, and what it was like before."""
    node = make_node()
    with Host(node) as host:
        node.run(best_effort("web"))
        db = node.run(guaranteed("db", app("app", 2)))
        world = World(node, host, manage(node, shield=frozenset(Part)))
        before = world.truth()
        world.rig.look()
        world.rig.look()
        world.rig.stop()
        assert len(db.cpus()) == 2 and all(world.truth()[part] != before[part] for part in Part)
        yield world, db, before


def test_it_works_on_a_full_disk(left):
    world, db, before = left
    command = ["prlimit", "--fsize=32", *COMMAND, "release", *world.node.flags()]
    done = subprocess.run(command, capture_output=True, env=environment())
    assert done.returncode == 0, done.stderr
    assert (world.truth(), db.cpus()) == (before, ALL_CPUS)
    assert not list(world.record.parent.glob("*.json"))


def test_it_works_on_a_read_only_disk_and_names_the_files_that_stay(left, monkeypatch, capsys):
    world, db, before = left

    def refusing(plain):
        def call(path, *args, **options):
            if path.parent == world.record.parent:
                raise OSError(errno.EROFS, os.strerror(errno.EROFS))
            return plain(path, *args, **options)

        return call

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", refusing(Path.open))
        patch.setattr(Path, "unlink", refusing(Path.unlink))
        assert release(world.rig.settings) == 0
    assert (world.truth(), db.cpus()) == (before, ALL_CPUS)
    said = capsys.readouterr().out
    assert "shield.json: Read-only file system" in said and "ledger.json: Read-only file system" in said

    assert release(world.rig.settings) == 0
    assert world.truth() == before and not list(world.record.parent.glob("*.json"))
