"""Real processes whose writes begin to fail, at each point where they have just synced a file."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks, and sets RLIMIT_FSIZE")

# Starts once, and forks for each run. A run may sync so many times before its files stop growing.
DRIVER = """
import json, os, resource, shutil, sys
from pathlib import Path
import torch
from app.cli.main import cli, main
from data_gen.datasets import writer

torch.set_num_threads(1)
writer.CHECKPOINT_SECONDS = 60

def run(arguments, syncs=None):
    reading, writing = os.pipe()
    if not (child := os.fork()):
        os.dup2(writing, 1), os.dup2(writing, 2)
        def sync(descriptor, calls=[]):
            calls.append(descriptor)
            if len(calls) == syncs + 1:
                resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        if syncs is not None:
            os.fsync = sync
            sync(None)
        sys.argv[1:] = arguments
        try:
            main()
        except SystemExit as end:
            if isinstance(end.code, str):
                print(end.code, flush=True)
            os._exit(bool(end.code))
    os.close(writing)
    with open(reading) as pipe:
        text = pipe.read()
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), text

def published():
    files = (path for path in Path("out").rglob("*") if path.is_file())
    return {str(p): p.read_bytes() for p in files if p.name[0] != "." and p.suffix != ".partial"}

report = []
for name, arguments, points in json.loads(sys.argv[1]):
    shutil.rmtree("out", ignore_errors=True)
    cli(arguments, standalone_mode=False)
    whole = published()
    for syncs in points:
        status, text = run([*arguments, "--overwrite"], syncs)
        kept = published() == whole
        report.append([name, syncs, status, text, kept])
    run([*arguments, "--overwrite"])
    same = name.endswith((".npz", ".zip")) or published() == whole  # Archives hold the time.
    report.append([name, None, same, "", not list(Path("out").rglob(".*"))])
print(json.dumps(report))
"""
LAYING_OUT, FILLING, COUNTING, CONVERTING = 0, 1, 2, 4


def test_a_full_disk_is_one_line_loses_nothing_and_can_be_repeated(commands, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[3]))
    cases = [
        (name, arguments, [LAYING_OUT, FILLING, COUNTING] if ".h5" in name else [CONVERTING])
        for name, arguments in commands.items()
    ]
    driver = [sys.executable, "-c", DRIVER, json.dumps(cases)]
    report = json.loads(
        subprocess.run(driver, capture_output=True, check=True).stdout.splitlines()[-1]
    )
    for name, syncs, status, text, kept in report:
        assert status == 1 and kept, (name, syncs, text)
        assert syncs is None or text == f"error: out/{name.rstrip('/')}: File too large\n"
