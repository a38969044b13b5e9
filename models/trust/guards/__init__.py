"""A model's guard, of the kind that its calibration calls for."""

from data_gen.errors import BundleError
from models.bundles.bundle import Bundle
from models.engine import Engine
from models.trust.guards.base import Guard, Verdict
from models.trust.guards.profiled import ProfiledGuard
from models.trust.guards.series import SeriesGuard
from models.trust.guards.uncalibrated import UncalibratedGuard

__all__ = ["Guard", "Verdict", "load_guard"]


def load_guard(bundle: Bundle, engine: Engine) -> Guard:
    calibration = bundle.manifest.calibration
    if calibration is None:
        return UncalibratedGuard(bundle, engine)
    kind = SeriesGuard if bundle.signature.is_series else ProfiledGuard
    try:
        return kind(bundle, engine, calibration)
    except (KeyError, ValueError) as error:
        raise BundleError("The calibration is damaged. Run `fieldcast calibrate`.") from error
