import fcntl
import os
import shutil
import time
from contextlib import closing

import pytest

from corewarden.linux.lock import Lock


@pytest.mark.parametrize("name", ["", ".lock"])
def test_one_holder_at_a_time_also_after_the_folder_was_removed(tmp_path, name):
    folder = tmp_path / "state"
    with closing(Lock(folder, name)) as one, closing(Lock(folder, name)) as other:
        assert (one.take(), one.take(), other.take()) == (True, True, False)
        shutil.rmtree(folder)
        assert (other.take(), one.take()) == (True, False)
        other.close()
        assert one.take()


def test_the_folders_lock_and_a_files_are_apart(tmp_path):
    with closing(Lock(tmp_path)) as ledger, closing(Lock(tmp_path, ".lock")) as shield:
        assert ledger.take() and shield.take()


@pytest.mark.parametrize("name", ["", ".lock"])
def test_asking_whether_it_is_held_creates_nothing(tmp_path, name):
    folder = tmp_path / "state"
    with closing(Lock(folder, name)) as agent:
        assert not Lock(folder, name).held() and not folder.exists()
        assert agent.take() and Lock(folder, name).held()
    assert not Lock(folder, name).held()


def test_one_who_is_asking_does_not_pass_for_a_holder(tmp_path, monkeypatch):
    asking = os.open(tmp_path, os.O_RDONLY)
    fcntl.flock(asking, fcntl.LOCK_SH)
    monkeypatch.setattr(time, "sleep", lambda _: os.close(asking))
    with closing(Lock(tmp_path)) as agent:
        assert agent.take()
