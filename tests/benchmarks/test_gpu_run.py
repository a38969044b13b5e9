"""`python -m benchmarks.gpu`, with its processes replaced by a record of them."""

import pytest
import typer

from benchmarks import catalogue, gpu, runner
from benchmarks.gpu import Part
from benchmarks.runner import Kind

ON_GPU = {name for name in catalogue.NAMES if "cuda" in catalogue.benchmark(name).seconds}
RESULT = {"hardware": "an abacus", "versions": "v1", "command": "count", "rows": []}


@pytest.fixture
def started(monkeypatch):
    """Each process's name and limit. Time passes only while one runs, which takes 100 s."""

    def run_module(name, arguments, limit, settings=None):
        record.append((name, limit))
        now[0] += min(100, limit)
        return limit >= 100

    record, now = [], [0.0]
    for module in (gpu, runner):
        monkeypatch.setattr(module, "run_module", run_module)
    monkeypatch.setattr(gpu.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(gpu, "_has_gpu", lambda: True)
    monkeypatch.setattr(gpu, "write_pages", lambda results: None)
    return record


def test_parts_come_in_order_keep_their_limit_and_name_what_is_left(started, tmp_path):
    tables = gpu.tables_by_part(tmp_path, "cuda")
    assert sorted(each.name for part in tables.values() for each in part) == sorted(ON_GPU)
    with pytest.raises(SystemExit) as stopped:
        gpu.main(results=tmp_path)
    names = [name for name, _ in started]
    assert names[0] == "tests" and names.index("operators") > names.index("tuning")
    assert gpu.time.monotonic() < 40 * 60 and max(limit for _, limit in started) < 10 * 60
    left = str(stopped.value).removeprefix("Unfinished: ").split(", ")
    assert set(left) == ON_GPU - {name for name, limit in started if limit >= 100}


def test_a_second_run_goes_on_with_the_tables_that_are_not_whole(tmp_path):
    catalogue.store(tmp_path, "cuda", "shapes", RESULT)
    catalogue.store(tmp_path, "cuda", "operators", RESULT | {"unfinished": True})
    names = [each.name for each in gpu.tables_by_part(tmp_path, "cuda")[Part.unmeasured]]
    assert "operators" in names and "shapes" not in names


def test_a_rehearsal_cannot_replace_the_stored_results(started):
    with pytest.raises(typer.BadParameter, match="needs --results"):
        gpu.main(device=Kind.cpu)
    assert not started


def test_a_process_that_overruns_is_stopped():
    assert not runner.run_module("sleeper", ["timeit", "import time; time.sleep(600)"], 0.2)
