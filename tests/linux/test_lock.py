import shutil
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
