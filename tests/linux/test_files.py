import os
import threading

import pytest

from corewarden.linux.files import read_bytes, read_chunks, read_text, subfolders
from corewarden.model.errors import SourceError


def test_the_limit_is_exact(tmp_path):
    (tmp_path / "file").write_bytes(b"x" * 100_000)
    assert len(read_bytes(tmp_path / "file", 100_000)) == 100_000
    with pytest.raises(SourceError, match="file: it is larger than 99999 bytes"):
        read_bytes(tmp_path / "file", 99_999)


def test_an_open_file_past_the_limit_is_refused_unread_and_left_open(tmp_path):
    (tmp_path / "file").write_bytes(b"abc")
    with (tmp_path / "file").open("rb") as file:
        with pytest.raises(SourceError, match="larger"):
            list(read_chunks(file.fileno(), 2))
        assert file.read() == b"abc"


def test_a_fifo_in_place_of_a_file_does_not_block(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    assert read_text(tmp_path / "fifo") == ""


def test_an_open_pipe_is_read_to_its_end():
    reading, writing = os.pipe()
    data = b"x" * (1 << 20)

    def write():
        with os.fdopen(writing, "wb") as file:
            file.write(data)

    threading.Thread(target=write).start()
    with os.fdopen(reading, "rb"):
        assert b"".join(read_chunks(reading, len(data))) == data


def test_the_cause_tells_an_absent_file_from_an_unreadable_one(tmp_path):
    for name, cause in [("absent", FileNotFoundError), (".", IsADirectoryError)]:
        with pytest.raises(SourceError) as raised:
            read_text(tmp_path / name)
        assert isinstance(raised.value.__cause__, cause)


def test_a_link_that_loops_is_named_in_the_listings_error(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(SourceError, match=f"cannot list {tmp_path}: Too many levels"):
        subfolders(tmp_path)
