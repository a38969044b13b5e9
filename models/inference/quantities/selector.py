"""Turns a prediction of fields into the answer that a `Selection` asks for."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch

from data_gen.errors import InputError
from data_gen.signature import Array, Arrays
from data_gen.tensors import to_arrays, to_tensors
from data_gen.validation import Batch
from models.bundles.bundle import Bundle
from models.inference.prediction import Prediction
from models.inference.quantities.levels import GROUP, Levels, mesh_size, misses
from models.inference.quantities.selection import BAND, BOUND, OWN_BOUND, Selection
from models.training.metrics import ErrorMeasure

_LARGEST = np.finfo(np.float32).max


def _rounding(values: Array) -> Array:
    """A value is known no better than its type can hold it."""
    return (2e-7 if values.dtype == np.float32 else 4e-16) * np.abs(values)


class Selector:
    def __init__(self, bundle: Bundle) -> None:
        self.signature = bundle.signature
        calibration = bundle.manifest.calibration
        self.measure = calibration.measure if calibration else ErrorMeasure()
        self.levels = bundle.groups.get(GROUP)
        self.bounded = self.levels is not None or self.signature.is_series
        """Whether quantities and nodes get bounds. Those of a series come from its guard."""

    def check(self, selection: Selection) -> None:
        """Refuse what needs a calibration that the model lacks."""
        if not self.bounded and (selection.within or selection.bands):
            option = "within" if selection.within else "bands"
            got = "a model with no bounds for quantities or nodes"
            raise InputError(option, got, "one that has them", "Run `fieldcast calibrate`.")

    @np.errstate(all="ignore")
    def __call__(
        self, selection: Selection, batch: Batch, fields: Prediction, first: int = 0
    ) -> Prediction:
        """All of `fields` is from the surrogate, or none is. It begins at frame `first`."""
        signature = self.signature
        if selection.plain and not signature.is_series:
            return fields
        found = dict(fields.outputs)
        if selection.quantities:
            found |= to_arrays(selection.values(signature, to_tensors(found), batch.inputs))
        if signature.is_series:
            found |= self._by_intervals(selection, fields.error_bound, found)
        else:
            found |= self._by_levels(selection, batch, fields, found, first)
        answer = selection.answer(signature).outputs
        return replace(
            fields, outputs={v.name: found[v.name].astype(v.float_type, copy=False) for v in answer}
        )

    def _by_levels(
        self, selection: Selection, batch: Batch, fields: Prediction, found: Arrays, first: int
    ) -> Arrays:
        """The bounds on what was `found`, as multiples of the miss that the guard bounds."""
        signature, bounds, outputs = self.signature, fields.step_bounds, dict[str, Array]()
        if bounds is None:
            bounds = fields.error_bound[:, None].repeat(signature.steps_of(fields.outputs) or 1, 1)
        from_surrogate = fields.source[0] == "surrogate"
        calibrated = from_surrogate and self._at_usual_points(batch.inputs)
        frames = range(first, first + bounds.shape[1])
        levels = Levels(signature, self.levels if calibrated else None, frames)
        if from_surrogate and self.levels is None:
            bounds = np.full_like(bounds, np.nan)
        for variable in signature.outputs:
            name, values = variable.name, fields.outputs[variable.name]
            quantities = [quantity for quantity in selection.quantities if quantity.output == name]
            if not (quantities or selection.bands):
                continue
            miss = misses(signature, self.measure, variable, values, bounds)
            if selection.bands or any(quantity.kind == "at" for quantity in quantities):
                band = miss * levels.nodes(variable, values) + _rounding(values)
            for quantity in quantities:
                value = found[quantity.name]
                if quantity.kind == "at":
                    bound = quantity(signature, torch.from_numpy(band), batch.inputs).numpy()
                    bound = bound * levels.between(quantity, values)
                else:
                    size = mesh_size(signature, quantity, values, batch.inputs)
                    level = size * levels.reduction(quantity, variable)
                    bound = miss.reshape(miss.shape[: value.ndim]) * level
                outputs[quantity.name + BOUND] = np.minimum(bound + _rounding(value), _LARGEST)
            if selection.bands:
                outputs[name + BAND] = np.minimum(band, _LARGEST)
                outputs[name + OWN_BOUND] = fields.error_bound * levels.own(name)
        return outputs

    def _by_intervals(self, selection: Selection, error_bound: Array, found: Arrays) -> Arrays:
        """The same for a series, where the guard has given each value its band."""
        outputs = {}
        for name in (variable.name for variable in self.signature.outputs):
            band = found.get(name + BAND, np.full_like(found[name], np.nan))
            outputs[name + BAND] = np.minimum(band + _rounding(found[name]), _LARGEST)
            outputs[name + OWN_BOUND] = error_bound
        for quantity in selection.quantities:
            of = partial(quantity, self.signature)
            widths = torch.tensor(outputs[quantity.output + BAND])
            if quantity.kind in ("max", "min"):
                values, value = torch.tensor(found[quantity.output]), found[quantity.name]
                low, high = of(values - widths).numpy(), of(values + widths).numpy()
                bound = np.maximum(high - value, value - low)
            else:
                bound = of(widths).numpy()
            outputs[quantity.name + BOUND] = bound
        return outputs

    def _at_usual_points(self, inputs: Arrays) -> bool:
        """Levels of a model of query points were measured on its default ones."""
        pairs = ((inputs[v.name], v.default_value()) for v in self.signature.inputs if v.domain)
        return all(x.shape[1:] == usual.shape and (x == usual).all() for x, usual in pairs)
