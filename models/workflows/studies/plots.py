"""The pictures of a study's report."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from data_gen.signature import Array
from models.workflows.studies.findings import MAX_PANELS, with_units
from models.workflows.studies.targets import Condition, Reference, Target

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAIN, SECOND, MARK, FAINT = "#2b6cb0", "#dd8a2e", "#c53030", "#b8bec7"
MOST_BARS = 12
MOST_DOTS = 2000


def _panels(count: int) -> tuple["Figure", list["Axes"]]:
    # A study that makes no report need not load matplotlib.
    from models.workflows.report import panels

    return panels(min(count, MAX_PANELS))


def _histogram(panel: "Axes", label: str, values: Array, weights: Array | None = None) -> None:
    low, high = np.quantile(values.astype(np.float64), [0.0005, 0.9995])
    least = 1e-5 * abs(low) or 1e-30
    edges = np.linspace(low - least, high + least, 51)
    panel.stairs(np.histogram(values, edges, weights=weights)[0], edges, fill=True, color=MAIN)
    panel.set(xlabel=label, yticks=[])
    panel.locator_params("x", nbins=5)


def distributions(
    targets: Sequence[Target],
    values: Array,
    weights: Array,
    limits: Sequence[Condition],
) -> "Figure":
    figure, panels = _panels(len(targets))
    for panel, target in zip(panels, targets, strict=False):
        label, own = with_units(target.label, target.units), values[target.columns.ravel()]
        line = panel.axhline if len(own) > 1 else panel.axvline
        if len(own) > 1:
            shares = [0.05, 0.5, 0.95]
            low, middle, high = np.quantile(own, shares, 1, method="inverted_cdf", weights=weights)
            panel.fill_between(range(len(own)), low, high, color=MAIN, alpha=0.3, label="5% to 95%")
            panel.plot(middle, color=MAIN, label="median")
            panel.set(xlabel="frame or component", ylabel=label)
        else:
            _histogram(panel, label, own[0], weights)
        for limit in limits:
            if limit.reference.columns[0] in target.columns.ravel():
                line(limit.limit, color=MARK, linestyle="--", label=limit.text)
        if panel.get_legend_handles_labels()[0]:
            panel.legend()
    return figure


def field(label: str, axes: Sequence[tuple[str, Array]], mean: Array, deviation: Array) -> "Figure":
    titles = (f"mean of {label}", f"deviation of {label}")
    figure, panels = _panels(2)
    for panel, title, values in zip(panels, titles, (mean, deviation), strict=True):
        if len(axes) < 2:
            name, nodes = axes[0] if axes else ("node", np.arange(len(values)))
            panel.plot(nodes, values, color=MAIN)
            panel.set(xlabel=name, ylabel=title)
            continue
        (across, x), (up, y) = axes
        if values.ndim == 2:
            figure.colorbar(panel.pcolormesh(x, y, values.T, rasterized=True))
        else:
            figure.colorbar(panel.scatter(x, y, 8, values, rasterized=True))
        panel.set(xlabel=across, ylabel=up, title=title)
        panel.locator_params("x", nbins=5)
    return figure


def indices(
    entries: Sequence[tuple[str, int]],
    labels: Sequence[str],
    found: Array,
    low: Array,
    high: Array,
) -> "Figure":
    figure, panels = _panels(len(entries))
    for panel, (title, column) in zip(panels, entries, strict=False):
        factors = np.argsort(found[1, :, column], kind="stable")[-MOST_BARS:]
        places = np.arange(len(factors))
        for order, (name, colour) in enumerate([("alone", MAIN), ("in all", SECOND)]):
            middle, lower, upper = (x[order, factors, column] for x in (found, low, high))
            errors = [middle - lower, upper - middle]
            panel.barh(
                places + 0.2 - 0.4 * order, middle, 0.4, xerr=errors, color=colour, label=name
            )
        panel.set_yticks(places, [labels[factor] for factor in factors])
        panel.set(title=title, xlabel="share of the variance", xlim=(0, 1))
        panel.legend(loc="lower right")
    return figure


def search(
    inputs: Sequence[Target],
    objective: Reference,
    scan: Array,
    feasible: Array,
    best: Array,
    words: Sequence[Sequence[str]],
) -> "Figure":
    """`words` has those of each input that is a choice."""
    scan, feasible = scan[:MOST_DOTS], feasible[:MOST_DOTS]
    figure, panels = _panels(len(inputs))
    values = objective(scan)[:, 0]
    for panel, target, own in zip(panels, inputs, words, strict=False):
        for kept, colour, name in ((~feasible, FAINT, "ruled out"), (feasible, MAIN, "allowed")):
            if kept.any():
                x = scan[kept, target.start]
                panel.scatter(x, values[kept], 4, colour, label=name, rasterized=True)
        panel.plot(best[target.start], objective(best[None]), "*", color=MARK, ms=14, label="best")
        panel.set(xlabel=with_units(target.label, target.units))
        panel.locator_params("x", nbins=5)
        if own:
            panel.set_xticks(range(len(own)), own, rotation=30, ha="right")
    panels[0].set(ylabel=with_units(objective.text, objective.units))
    panels[0].legend()
    return figure


def posterior(labels: Sequence[str], drawn: Array) -> "Figure":
    """Each input alone, and then the two that go together most."""
    paired = len(labels) > 1
    figure, panels = _panels(len(labels) + paired)
    for panel, label, values in zip(panels[: len(panels) - paired], labels, drawn.T, strict=False):
        _histogram(panel, label, values)
    if paired:
        with np.errstate(all="ignore"):
            together = np.nan_to_num(np.abs(np.corrcoef(drawn.T))) - 2 * np.eye(len(labels))
        first, second = np.unravel_index(together.argmax(), together.shape)
        panels[-1].scatter(drawn[:, first], drawn[:, second], 3, MAIN, alpha=0.3, rasterized=True)
        panels[-1].set(xlabel=labels[first], ylabel=labels[second])
        panels[-1].locator_params("x", nbins=4)
    return figure


def misfits(misses: Array, allowed: Array) -> "Figure":
    figure, [panel] = _panels(1)
    figure.set_size_inches(8.8, 3)
    numbers = np.arange(1, len(misses) + 1)
    panel.fill_between(numbers, -allowed, allowed, step="mid", color=FAINT, alpha=0.5)
    panel.plot(numbers, misses, "o", color=MAIN, ms=4)
    panel.set(xlabel="reading", ylabel="fit less reading")
    return figure


def runs(
    labels: Sequence[str],
    values: Array,
    bounds: Array,
    known: int,
    chosen: Sequence[int],
) -> "Figure":
    figure, [panel] = _panels(1)
    figure.set_size_inches(9, 4.5)
    logs = np.log10(np.maximum(np.nan_to_num(bounds, nan=1.0), 1e-9))
    x, (y, up) = (
        values[:, 0],
        (values[:, 1], labels[1]) if len(labels) > 1 else (logs, "log10 bound"),
    )
    dots = panel.scatter(x[known:], y[known:], 10, logs[known:], cmap="Blues", rasterized=True)
    figure.colorbar(dots, label="log10 of the error bound")
    panel.plot(x[:known], y[:known], "o", color="black", ms=3, label="runs so far")
    panel.plot(x[list(chosen)], y[list(chosen)], "*", color=MARK, ms=12, label="next runs")
    panel.set(xlabel=labels[0], ylabel=up)
    figure.legend(loc="outside upper center", ncols=2)
    return figure
