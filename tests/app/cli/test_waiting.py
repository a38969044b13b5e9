import os
import subprocess
import sys

PROGRAM = """
import os, sys
import app.cli.main as command

def report():
    print(*sorted({"numpy", "scipy", "torch"} & {*sys.modules}), os.environ[sys.argv[1]])

command.cli = report
command.main()
"""


def test_idle_blas_threads_are_told_to_sleep_before_the_library_loads():
    name = "OPENBLAS_THREAD_TIMEOUT"
    clean = {key: value for key, value in os.environ.items() if key != name}
    for own, expected in (({}, "16"), ({name: "20"}, "20")):
        command = [sys.executable, "-c", PROGRAM, name]
        assert subprocess.check_output(command, env=clean | own, text=True).split() == [expected]
