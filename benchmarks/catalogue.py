"""Lists the benchmarks and keeps their results, without importing any of them."""

import ast
import json
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).parent
RESULTS = HERE / "results"
SPEED = (
    "operators",
    "shapes",
    "options",
    "shipped",
    "error_cost",
    "serving",
    "calls",
    "files",
    "startup",
    "navier_stokes_data",
    "darcy_data",
    "training",
)
"""What runs when none is named."""
OTHERS = tuple(
    path.stem
    for path in sorted(HERE.glob("*.py"))
    if path.stem not in SPEED and b"\nSECONDS = {" in path.read_bytes()
)
"""Every other module that states a time budget."""
NAMES = SPEED + OTHERS

Result = dict[str, Any]
"""`hardware`, `versions`, `command`, `rows`, and `unfinished` if it did not reach its end."""


class Benchmark(NamedTuple):
    name: str
    heading: str
    text: str
    seconds: dict[str, float]
    """The time budget for each type of device on which it runs."""
    one_core: bool
    """Whether every library is held to one thread on a CPU, as where CPU time is compared."""


def benchmark(name: str) -> Benchmark:
    module = ast.parse((HERE / f"{name}.py").read_text(encoding="utf-8"))
    heading, _, text = (ast.get_docstring(module) or name).partition("\n")
    assignments = (node for node in module.body if isinstance(node, ast.Assign))
    values = {ast.unparse(node.targets[0]): node.value for node in assignments}
    seconds = ast.literal_eval(values["SECONDS"])
    one_core = "ONE_CORE" in values and ast.literal_eval(values["ONE_CORE"])
    return Benchmark(name, heading, text.strip(), seconds, one_core)


def load(folder: Path, kind: str, name: str) -> Result | None:
    path = folder / kind / f"{name}.json"
    return json.loads(path.read_bytes()) if path.exists() else None


def store(folder: Path, kind: str, name: str, result: Result) -> None:
    (folder / kind).mkdir(parents=True, exist_ok=True)
    text = json.dumps(result, indent=1, ensure_ascii=False, default=float)
    (folder / kind / f"{name}.json").write_text(text + "\n", encoding="utf-8")
