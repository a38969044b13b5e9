"""Writes docs/performance.md from the stored results."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import catalogue
from benchmarks.catalogue import Benchmark, Result

PAGE = catalogue.HERE.parent / "docs" / "performance.md"
TEMPLATE = catalogue.HERE / "page.md"
DEVICES = {"cpu": "CPU", "cuda": "GPU"}
PLOTTED = "error_cost"


def write(results: Path, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    blocks = [
        block
        for benchmark in map(catalogue.benchmark, catalogue.NAMES)
        for block in _section(benchmark, results, path.parent)
    ]
    template = TEMPLATE.read_text(encoding="utf-8")
    path.write_text(template.replace("{results}", "\n\n".join(blocks)), encoding="utf-8")


def _section(benchmark: Benchmark, results: Path, folder: Path) -> Iterator[str]:
    yield f"## {benchmark.heading}\n\n{benchmark.text}"
    for kind in benchmark.seconds:
        result = catalogue.load(results, kind, benchmark.name)
        if result is None:
            yield f"**{DEVICES[kind]}:** unmeasured."
            continue
        yield _caption(DEVICES[kind], result)
        yield from _tables(result["rows"])
        if benchmark.name == PLOTTED:
            from benchmarks.plot import draw

            image = Path("images") / f"error-cost-{kind}.svg"
            draw(result["rows"], result["hardware"], folder / image)
            yield f"![Error against cost on the {DEVICES[kind]}]({image.as_posix()})"


def _caption(device: str, result: Result) -> str:
    caption = f"**{device}:** {result['hardware']}, {result['versions']}; `{result['command']}`."
    return caption + " The run stopped early; the rest is unmeasured." * ("unfinished" in result)


def _tables(rows: list[dict[str, Any]]) -> Iterator[str]:
    """A row with other columns than the one before starts a new table."""
    start = 0
    for stop in range(1, len(rows) + 1):
        if stop == len(rows) or list(rows[stop]) != list(rows[start]):
            lines = [list(rows[start]), ["---"] * len(rows[start])]
            lines += [list(map(cell, row.values())) for row in rows[start:stop]]
            yield "\n".join(f"| {' | '.join(line)} |" for line in lines)
            start = stop


def cell(value: object) -> str:
    if value is None:
        return "unmeasured"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if not isinstance(value, float):
        return str(value).replace("|", r"\|")
    if 0 < abs(value) < 1e-3:
        return f"{value:.1e}".replace("e-0", "e-")
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{value:#.3g}" if value else "0"
