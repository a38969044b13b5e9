"""The model card: what a model is, what it was trained on and how far to trust it."""

from typing import Any

from models.bundles.bundle import Bundle

LEAST_COVERAGE = 0.9
USABLE_SHARE = 0.9
"""A model that keeps fewer of its ordinary inputs than this does not meet its tolerance."""


def model_card(bundle: Bundle) -> dict[str, Any]:
    """The manifest and what follows from it, as JSON values."""
    card = bundle.manifest.model_dump(mode="json")
    calibration = card["calibration"] or {}
    working = bundle.surrogate.working_grid
    grids = {
        "trained": list(bundle.signature.grid) or None,
        "working": working and list(working),
        "calibrated": [entry["grid"] for entry in calibration.get("grids", [])],
    }
    if graph := bundle.surrogate.learned_graph():
        card["learned_graph"] = graph
    return {
        "version": bundle.version,
        "tolerance": calibration.get("tolerance"),
        "reference": _reference(bundle, calibration.get("data")),
        "grids": grids,
        "solver": bundle.equation is not None,
        "cost": calibration.pop("cost", None),
        "gradients": calibration.pop("gradients", None),
        **card,
    }


def _reference(bundle: Bundle, provenance: dict[str, Any] | None) -> str | None:
    """What the errors and the bound are measured against."""
    if provenance is None:
        return None
    equation = bundle.manifest.equation
    if equation is None or ("file" in provenance and "equation" not in provenance):
        return f"The outputs in {provenance.get('file', 'the calibration data')}"
    grid = equation.settings.get("solver_grid")
    where = f", run on {grid} or more nodes per axis and sampled on the posted grid" if grid else ""
    return f"fieldcast's {equation.name} solver with the settings under `equation`{where}"


def calibration_summary(bundle: Bundle) -> str:
    """A few lines for the terminal."""
    found = bundle.manifest.calibration
    assert found is not None
    median = bundle.manifest.errors["calibration"]["median"]
    lines = [
        f"Median error {median:.3g} and median bound {found.median_bound:.3g}"
        f" on {found.samples:,} held out.",
        f"The bound covered {found.coverage:.1%} of {found.coverage_samples:,}"
        f" ({found.coverage_method}). The default tolerance is {found.tolerance:.3g}.",
    ]
    if about := [name for name, scale in found.measure.scales.items() if scale.offset]:
        lines.append(f"Errors in {', '.join(about)} are relative to the variation about the mean.")
    if "jumps.places" in bundle.guard:
        lines.append("The answer jumps within the ranges, and inputs near a jump are doubted.")
    if found.kept is not None and found.kept < USABLE_SHARE:
        lines.append(
            f"This model cannot meet that tolerance: it would answer only {found.kept:.0%} of"
            " ordinary inputs. Train for longer or on more runs, or accept more with --tolerance."
        )
    if found.interval_coverage is not None:
        bands = ", ".join(f"{variable.name}_band" for variable in bundle.signature.outputs)
        lines.append(
            f"Errors are relative to each output's standard deviation. Answers are intervals: read"
            f" {bands}. They covered {found.interval_coverage:.1%} of the values in the latest"
            " rows, which is a measurement and no guarantee."
        )
        if found.interval_coverage < LEAST_COVERAGE:
            lines.append(
                "That is low, so the record changes as it goes on. The saved intervals allow for"
                " those rows too; check them on newer ones with `fieldcast evaluate`."
            )
    elif not found.guaranteed:
        lines.append(
            "The coverage is an estimate. A guarantee takes 19 or more independent runs that are"
            " held out of all training."
        )
    return "\n".join(lines)
