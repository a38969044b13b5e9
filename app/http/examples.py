"""Request bodies that work as they are, for the `example` routes and for /docs."""

from typing import Any

import numpy as np

from app.runtime.front import Offer
from data_gen.choices import in_words
from data_gen.signature import Arrays, Signature
from data_gen.validation import check_batch


def without_points(signature: Signature, inputs: Arrays) -> Arrays:
    """Query points are best left to their default, which covers the domain."""
    return {v.name: inputs[v.name] for v in signature.inputs if not v.domain and v.name in inputs}


def inputs_body(model: Offer) -> dict[str, Any]:
    return {"inputs": in_words(model.signature, without_points(model.signature, model.example))}


def directions(model: Offer) -> dict[str, Arrays]:
    """Ones for the first input of floats and the first output."""
    inputs = without_points(model.signature, model.example)
    batch = check_batch(model.signature, inputs)
    shapes = model.signature.output_shapes(batch.inputs, batch.steps)
    floats = [name for name in inputs if batch.inputs[name].dtype.kind == "f"]
    varied, output = (floats or list(inputs))[0], next(iter(shapes))
    return {
        "tangents": {varied: np.ones(np.shape(inputs[varied]), int)},
        "cotangents": {output: np.ones(shapes[output], int)},
    }
