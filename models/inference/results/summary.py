"""How a result's samples were answered, in brief."""

from dataclasses import dataclass

import numpy as np

from models.inference.results.stored import Result


@dataclass(frozen=True)
class Summary:
    samples: int
    solver: int
    refused: int
    doubted: int
    """Answers from the surrogate that are not trusted, as `fallback=none` lets through."""
    first_reason: str
    """The reason for the first refused sample; or else the first doubted one, or solved one."""
    worst_bound: float | None


def summarise(result: Result, tolerance: float | None) -> Summary:
    """An answer from the surrogate is doubted if it has a reason, or a bound over `tolerance`."""
    counts = {b"refused": 0, b"surrogate": 0, b"solver": 0}
    firsts: dict[bytes, str] = {}
    worst = np.nan
    for block in result.blocks(*result.description.having("mark")):
        sources, reasons = result.raw("source", block), result.raw("reason", block)
        bounds = result.raw("error_bound", block)
        worst = np.fmax.reduce(bounds, initial=worst)
        marked = (sources != b"surrogate") | (reasons != b"")
        marked |= bounds > (np.inf if tolerance is None else tolerance)
        for source in counts:
            places = np.flatnonzero(marked & (sources == source))
            counts[source] += len(places)
            if len(places) and source not in firsts:
                first = int(places[0])
                over = f"The error bound, {bounds[first]:.2g}, is over the tolerance."
                reason = reasons[first].decode() or over
                firsts[source] = _label(result, block.start + first) + reason
    return Summary(
        samples=len(result),
        solver=counts[b"solver"],
        refused=counts[b"refused"],
        doubted=counts[b"surrogate"],
        first_reason=next((firsts[source] for source in counts if source in firsts), ""),
        worst_bound=None if np.isnan(worst) else float(worst),
    )


def _label(result: Result, index: int) -> str:
    if result.description.having("run"):
        return f"{result.run_names(slice(index, index + 1))[0]}: "
    return f"sample {index}: " if result.description.samples else ""
