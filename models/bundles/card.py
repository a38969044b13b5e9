"""The model card: what a model is, what it was trained on and how far to trust it."""

from typing import Any

from models.bundles.bundle import Bundle

MAX_DEFAULT_TOLERANCE = 0.5
"""However poor a model is, a field that may be more than half wrong is not a default answer."""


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
    return {
        "version": bundle.version,
        "tolerance": calibration.get("tolerance"),
        "reference": _reference(bundle, calibration.get("data")),
        "grids": grids,
        "solver": bundle.equation is not None,
        "cost": calibration.pop("cost", None),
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
    lines = [
        f"Median error {bundle.manifest.errors['calibration']['median']:.3g} and median bound"
        f" {found['median_bound']:.3g} on {found['samples']:,} held out.",
        f"The bound covered {found['coverage']:.1%} of {found['coverage_samples']:,}"
        f" ({found['coverage_method']}). The default tolerance is {found['tolerance']:.3g}.",
    ]
    if found["tolerance"] >= MAX_DEFAULT_TOLERANCE:
        lines.append("That is the most it can be, as this model is inaccurate. Train for longer.")
    if not found["guaranteed"]:
        lines.append("95% coverage is guaranteed only from 19 samples; this bound is an estimate.")
    return "\n".join(lines)
