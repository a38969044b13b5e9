"""Windows renames and deletes only closed files, and syncs only those that are open to write."""

import os
import shutil
import stat
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from typer.testing import CliRunner

from app.cli.main import cli
from tests.app.server.conftest import serving

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads open files from /proc")


@pytest.fixture
def faults(monkeypatch):
    """What Windows would have refused."""
    import fcntl

    found, fsync = [], os.fsync

    def only_closed(function):
        def checked(*paths, **options):
            folders = {Path(f"/proc/self/fd/{fd}").readlink() for fd in options.values() if fd}
            whole = [Path(*folders, path).resolve() for path in paths]
            for file in (Path(file.path) for file in psutil.Process().open_files()):
                # A lock's file may stay, and its owner allows for that.
                if any(map(file.is_relative_to, whole)) and not file.name.endswith("lock"):
                    found.append(f"{function.__name__} {file.name}")
            return function(*paths, **options)

        return checked

    def only_writable(descriptor):
        read_only = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
        if read_only or stat.S_ISDIR(os.fstat(descriptor).st_mode):
            found.append("fsync")
        fsync(descriptor)

    for function in (os.replace, os.rename, os.unlink, os.remove):
        monkeypatch.setattr(os, function.__name__, only_closed(function))
    monkeypatch.setattr(os, "fsync", only_writable)
    return found


def test_the_faults_are_noticed(faults, tmp_path):
    (tmp_path / "a").touch()
    with (tmp_path / "a").open() as file:
        os.fsync(file.fileno())
        (tmp_path / "a").replace(tmp_path / "b").unlink()
    assert faults == ["fsync", "replace a", "unlink b"]


def test_commands_commit_none_of_them(commands, faults):
    for arguments in 2 * list(commands.values()):
        assert CliRunner().invoke(cli, arguments, catch_exceptions=False).exit_code == 0
    np.savez("many.npz", k=np.full((24, 8, 6), 1e6))
    assert "No sample" in str(CliRunner().invoke(cli, commands["a.h5"]).exception)
    assert not faults


def test_jobs_commit_none_of_them(faults, tmp_path):
    state = Path(__file__).parents[2] / "stored/format-1/state"
    with serving(state=shutil.copytree(state, tmp_path / "state")) as api:
        for job in ("running", "queued"):
            assert api.finished(job)["status"] == "succeeded"
        for kind in ("nc", "zip"):
            api.get(f"/v1/jobs/running/result?format={kind}").raise_for_status()
        assert "earlier release" in api.get("/v1/jobs/succeeded/result?format=nc").text
        api.delete("/v1/jobs/succeeded").raise_for_status()
    assert not faults
