"""The equation in a discovered model, as one that `generate` makes data from."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from data_gen.equations.terms.equation import TermsEquation, packed
from data_gen.errors import InputError
from models.architectures.terms import Terms
from models.bundles.bundle import Bundle, find_bundle

MAX_EXAMPLE_BYTES = 2**18


def equation_of(folder: Path, settings: Mapping[str, object]) -> TermsEquation:
    """`settings` may give the number of `steps`."""
    bundle = Bundle.load(find_bundle(folder))
    architecture = bundle.architecture
    if not isinstance(architecture, Terms) or architecture.system is None:
        got = f"{folder}, a trained {architecture.name} model"
        raise InputError("equation", got, "a folder that `fieldcast discover` wrote")
    if architecture.lift:
        got = f"{folder}, whose equation is in hidden coordinates"
        raise InputError("equation", got, "one in the measured variables", "Use `predict`.")
    for name in settings.keys() - {"steps"}:
        raise InputError(name, "an unknown setting", "steps")
    system = architecture.system.replace(**settings)
    size = sum(values[0].nbytes for values in bundle.examples.values())
    examples = {n: x[: max(2, MAX_EXAMPLE_BYTES // size)] for n, x in bundle.examples.items()}
    for name in system.signature.forcing:
        # A longer schedule goes back and forth through the measured one, and so has no jumps.
        longer = [(0, 0), (0, system.steps), *[(0, 0)] * (examples[name].ndim - 2)]
        examples[name] = np.pad(examples[name], longer, "symmetric")[:, : system.steps]
    return TermsEquation(system=system, examples=packed(examples))
