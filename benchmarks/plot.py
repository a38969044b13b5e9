"""Draws error against cost, a panel for each problem whose solver has several resolutions."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator


def draw(rows: list[dict[str, Any]], hardware: str, path: Path) -> None:
    problems: dict[str, list[dict[str, Any]]] = {}
    for row in rows:
        if row.get("Error"):
            problems.setdefault(row["Problem"], []).append(row)
    problems = {name: runs for name, runs in problems.items() if sum(map(_is_solver, runs)) > 1}
    figure = Figure(figsize=(4 * max(1, len(problems)), 3.8), layout="constrained")
    figure.suptitle(hardware, fontsize=10)
    for index, (problem, runs) in enumerate(problems.items(), 1):
        axes = figure.add_subplot(1, len(problems), index)
        solver = [run for run in runs if _is_solver(run)]
        points = [(run["Cost (ms)"], run["Error"]) for run in solver]
        axes.loglog(*zip(*points, strict=True), ".-", color="grey", label="solver, by resolution")
        for run, point in zip(solver, points, strict=True):
            label = run["Method"].split(", ")[1]
            axes.annotate(label, point, xytext=(4, 3), textcoords="offset points", fontsize=8)
        models = (run for run in runs if not _is_solver(run))
        for run, marker in zip(models, "os^D", strict=False):
            axes.loglog(run["Cost (ms)"], run["Error"], marker, label=run["Method"])
        axes.set(title=problem, xlabel="milliseconds per sample", ylabel="relative L2 error")
        axes.margins(0.15)
        for axis in (axes.xaxis, axes.yaxis):
            low, high = axis.get_data_interval()
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter("")
        axes.legend(fontsize=8)
    path.parent.mkdir(parents=True, exist_ok=True)
    # The same results then give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "fieldcast", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def _is_solver(run: dict[str, Any]) -> bool:
    return run["Method"].startswith("solver")
