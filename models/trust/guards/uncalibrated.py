"""For a model with no bound. Its normaliser and its ranges still give reasons."""

import numpy as np

from data_gen.arrays import finite_samples
from data_gen.signature import Arrays
from data_gen.validation import Batch
from models.bundles.bundle import Bundle
from models.engine import Engine
from models.trust.alarms import UNBOUNDED, sounded
from models.trust.guards.base import Guard, Verdict
from models.trust.normalisers import Normalisers
from models.trust.ranges import Ranges, drawn


class UncalibratedGuard(Guard):
    def __init__(self, bundle: Bundle, engine: Engine) -> None:
        manifest, signature = bundle.manifest, engine.surrogate.signature
        samples = manifest.data.get("training_samples", 10**9)
        known = {name: drawn(*ends, samples) for name, ends in manifest.ranges.items()}
        super().__init__(signature, Ranges.stated(signature, known))
        self._normalisers = Normalisers(engine.surrogate, manifest.data.get("normaliser", True))

    @np.errstate(all="ignore")
    def judge(self, batch: Batch, results: Arrays, reference: Arrays | None = None) -> Verdict:
        inputs, steps = batch.inputs, batch.steps or 1
        alarms = self.ranges.alarms(inputs, self.ranges.positions(inputs, steps))
        finite = finite_samples(results, self.signature.with_gaps)
        bounds = np.where(finite, np.nan, UNBOUNDED)[:, None].repeat(steps, 1)
        return Verdict(bounds, sounded([*alarms, *self._normalisers.alarms(inputs)], bounds)[1])
