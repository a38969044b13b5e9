import errno
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from data_gen import files
from data_gen.files import Occupied, check_output, replacing, sole_writer, write_atomically


def foreign(path):
    return "notes"


def earlier(path):
    return None


def test_only_an_earlier_result_is_replaced_unasked(tmp_path):
    path = tmp_path / "out"
    check_output(path, False, foreign)
    path.touch()  # As `mktemp` leaves it.
    check_output(path, False, foreign)
    path.write_text("mine")
    check_output(path, False, earlier)
    check_output(path, True, foreign)
    with pytest.raises(Occupied, match=r"holds notes.*--overwrite"):
        check_output(path, False, foreign)


def test_an_input_is_never_replaced(tmp_path):
    source, link = tmp_path / "in", tmp_path / "link"
    source.write_text("mine")
    link.hardlink_to(source)
    with pytest.raises(Occupied, match="is an input"):
        check_output(link, True, earlier, [source])
    with pytest.raises(Occupied, match="in an input folder"):
        check_output(source, True, foreign, [tmp_path])


@pytest.mark.parametrize("folder", [False, True])
def test_there_is_one_writer_who_may_enter_again_and_leaves_nothing(folder, tmp_path):
    def enter():
        with sole_writer(tmp_path / "out", folder=folder):
            pass

    with ThreadPoolExecutor(1) as rival:
        with sole_writer(tmp_path / "out", folder=folder):
            enter()
            with pytest.raises(Occupied, match="another command"):
                rival.submit(enter).result()
        rival.submit(enter).result()
    assert not list(tmp_path.iterdir())


def test_a_reader_that_holds_the_output_on_windows_is_waited_for(tmp_path, monkeypatch):
    replace, refusals = os.replace, [PermissionError(errno.EACCES, "Access is denied")] * 2

    def held(source, target):
        if refusals:
            raise refusals.pop()
        replace(source, target)

    monkeypatch.setattr(os, "replace", held)
    monkeypatch.setattr(files, "READER_SECONDS", 60)
    write_atomically(tmp_path / "out", b"new")
    assert (tmp_path / "out").read_bytes() == b"new"


def test_a_failed_write_names_the_output_and_keeps_the_old_one(tmp_path):
    path = tmp_path / "out"
    path.write_text("old")
    with pytest.raises(OSError) as caught, replacing(path) as draft:
        draft.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert (caught.value.errno, caught.value.filename) == (errno.ENOSPC, str(path))
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"
