import subprocess
import sys
from pathlib import Path

import pytest

from data_gen.errors import InputError, SolverError
from data_gen.numerics.interruption import Stopped, supervised
from data_gen.own_solver.processes import RunFailed, pool_of
from data_gen.own_solver.solver import OwnSolver

HANGS = """
def solve(a):
    if a:
        child = subprocess.Popen(["sleep", "600"])
        with open("child.tmp", "w") as file:
            file.write(str(child.pid))
        os.rename("child.tmp", "child")
        while True:
            time.sleep(1)
    return {"b": 1}
"""


def results(solver, *values):
    found = dict(pool_of(solver).map((value, {"a": value}) for value in values))
    return [found[value] for value in values]


def test_each_kind_of_failure_is_named_and_the_other_runs_are_kept(solver):
    code = """
    def solve(a: int):
        print("working on", a)
        if a == 1:
            raise ValueError("the licence key is 42")
        if a == 2:
            os._exit(3)
        if a == 3:
            sys.exit(0)
        return [1] if a == 4 else {"b": sum(range(a)), "status": "ok", "units": {"b": "K"}}
    """
    raised, died, left, listed, fine, part = results(solver(code), 1.0, 2.0, 3.0, 4.0, 5.0, 5.5)
    assert str(raised) == "The solver raised ValueError."
    assert raised.output.startswith("working on 1\n") and raised.output.endswith("key is 42")
    assert (str(died), died.output) == ("The solver exited with status 3.", "working on 2")
    assert "SystemExit" in str(left) and "returned list" in str(listed) and "whole" in str(part)
    assert fine == ({"b": 10}, {"b": "K"})


def test_a_command_exchanges_npz_files(solver):
    code = """
    a = np.load(sys.argv[1])["a"]
    if a == 1:
        sys.exit("diverged")
    if a == 3:
        np.savez(sys.argv[2], b=2 * a, units=["b=m/s"])
    """
    failed, silent, fine = results(solver(code, command=True), 1.0, 2.0, 3.0)
    assert (str(failed), failed.output) == ("The solver exited with status 1.", "diverged")
    assert "wrote no npz" in str(silent)
    assert fine == ({"b": 6}, {"b": "m/s"})


def test_the_time_limit_kills_the_whole_group(solver, ends):
    late, after = results(solver(HANGS, seconds=2), 1, 0)
    assert isinstance(late, RunFailed) and "time limit of 2 s" in str(late)
    assert ends(int(Path("child").read_text())) and after.arrays == {"b": 1}


def test_a_caller_that_leaves_takes_its_runs_with_it(solver, ends):
    def check():
        if Path("child").exists():
            raise Stopped

    own = solver(HANGS)
    with supervised(check), pytest.raises(Stopped):
        results(own, 1)
    assert ends(int(Path("child").read_text())) and results(own, 0)[0].arrays == {"b": 1}


def test_nothing_outlives_a_parent_that_is_killed(solver, ends):
    solver(HANGS)
    parent = """
import os
from data_gen.numerics.interruption import supervised
from data_gen.own_solver.processes import OwnSolver, pool_of
with supervised(lambda: os.path.exists("child") and os._exit(9)):
    list(pool_of(OwnSolver.named("sim.py:solve")).map([(0, {"a": 1})]))
"""
    assert subprocess.run([sys.executable, "-c", parent], timeout=120).returncode == 9
    assert ends(int(Path("child").read_text()))


def test_runs_go_in_parallel_but_take_turns_at_a_shared_file(solver):
    code = """
    def solve(a):
        open(f"began-{a}", "w").close()
        while not (os.path.exists("began-1") and os.path.exists("began-2")):
            time.sleep(0.01)
        with open("deck", "w") as deck:
            deck.write(str(a))
        time.sleep(0.2)
        return {"b": int(open("deck").read())}
    """
    answers = results(solver(code, workers=2, seconds=120), 1, 2)
    assert [answer.arrays["b"] for answer in answers] == [1, 2]


@pytest.mark.parametrize(
    ("code", "cause"), [("def run(a): ...", "defines run"), ("import absent", "named 'absent'")]
)
def test_a_file_that_does_not_load_says_why(solver, code, cause):
    with pytest.raises(SolverError, match=cause):
        _ = pool_of(solver(code)).parameters


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("absent.py:solve", "exists"),
        ("sim.py", "FILE.py:FUNCTION"),
        ("cat {input}", "{output}"),
        ("cat {input} > {output}", "no shell"),
        ("no-such-program {input} {output}", "can be run"),
        ("cat '{input} {output}", "closing quote"),
    ],
)
def test_a_mistyped_solver_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        OwnSolver.named(text)
