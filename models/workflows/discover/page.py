"""The report of a discovery."""

import numpy as np
from matplotlib.figure import Figure

from data_gen.equations.terms.system import equation_line
from models.bundles.bundle import Bundle
from models.workflows.discover.bundling import bound_text
from models.workflows.discover.findings import Finding
from models.workflows.discover.held_out import Part
from models.workflows.discover.outcome import Outcome
from models.workflows.discover.reading import Source
from models.workflows.report import Page, label, panels

MAX_PLOTTED = 6


def page(outcome: Outcome, bundle: Bundle | None, source: Source) -> Page:
    report = Page(f"The equation behind {source.title}")
    if outcome.findings:
        report.code("\n".join(outcome.equation_lines()))
    (report.paragraph if outcome.verdict == "good" else report.warning)(outcome.judgement())
    for caution in outcome.cautions():
        report.warning(caution)
    report.paragraph(" ".join(outcome.remarks()))
    for name, finding in outcome.findings.items():
        _add_finding(report, name, finding)
    if bundle:
        report.heading("A held-out rollout")
        caption = "The worst held-out rollout, with coefficients that were fitted without its data."
        report.figure(_rollout(outcome), caption)
        report.paragraph(bound_text(bundle))
    report.heading("Data and method")
    units, noise = outcome.draft.records.units, outcome.draft.smoother.noise
    report.code("\n".join(source.lines))
    rows = [(name, units.get(name, ""), level) for name, level in noise.items()]
    report.table(["Variable", "Units", "Estimated noise"], rows)
    tried = ", ".join(map(str, outcome.draft.terms))
    report.paragraph(f"The method was {outcome.method}. It chose among {tried}.")
    return report


def _add_finding(report: Page, name: str, finding: Finding) -> None:
    report.heading(f"The terms for {name}")
    rows: list[tuple[str, float | None, str, str]] = []
    for term, (value, reach, chosen) in finding.estimates.items():
        interval = f"{value - reach:.7g} to {value + reach:.7g}" if reach else "given"
        rows.append((str(term), value, interval, f"{chosen:.0%}"))
    rows += [(str(term), None, "", f"{share:.0%}") for term, share in finding.passed_over.items()]
    report.table(["Term", "Coefficient", "95% interval", "Chosen under resampling"], rows)
    rivals = [(equation_line(name, r.terms), f"× {r.remainder:.3g}") for r in finding.rivals]
    if rivals:
        report.table(["Nearest rival", "Its remainder, beside the chosen equation's"], rivals)


def _rollout(outcome: Outcome) -> Figure:
    def worst(part: Part) -> float:
        return float(part.errors[:, -1].max())

    part, records = max(outcome.parts, key=worst), outcome.draft.records
    windows, which = part.windows, int(part.errors[:, -1].argmax())
    start, predicted = (
        windows.starts[which],
        windows.rollout(windows.integrator(part.system))[which],
    )
    names, times = records.measured[:MAX_PLOTTED], start[0].times[start[1] :][: len(predicted)]
    figure, plots = panels(len(names) * (2 if len(records.axes) == 2 else 1))
    for index, name in enumerate(names):
        measured, solved = windows.measured[which, :, index], predicted[:, index]
        title = label(name, records.units.get(name, ""))
        if len(records.axes) == 2:
            low, high = np.quantile(measured[-1], [0, 1])
            pairs = zip(("data", "equation"), (measured[-1], solved[-1]), strict=True)
            for plot, (kind, values) in zip(plots[2 * index :], pairs, strict=False):
                mesh = plot.pcolormesh(*records.nodes.values(), values.T, vmin=low, vmax=high)
                plot.set_title(f"{title}: {kind}, t = {times[-1]:.4g}")
                plot.set(
                    **{
                        f"{k}label": label(a.name, a.units)
                        for k, a in zip("xy", records.axes, strict=True)
                    }
                )
                figure.colorbar(mesh, ax=plot)
            continue
        plot, along, across = plots[index], times, label("t", records.time_units)
        for axis in records.axes:
            along, across = records.nodes[axis.name], label(axis.name, axis.units)
            plot.plot(along, solved[0], ":", color="0.4", label=f"start, t = {times[0]:.4g}")
            plot.set_title(f"t = {times[-1]:.4g}")
            measured, solved = measured[-1], solved[-1]
        plot.plot(along, measured, ".", color="0.55", markersize=4, label="data")
        plot.plot(along, solved, color="C0", label="equation")
        plot.set(xlabel=across, ylabel=title)
        plot.legend()
    return figure
