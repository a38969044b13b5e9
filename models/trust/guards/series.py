"""For a log or a sensor network: the bound follows from an interval on each value."""

import numpy as np

from data_gen.signature import Arrays
from data_gen.tensors import to_arrays
from data_gen.validation import Batch
from models.bundles.bundle import Bundle
from models.bundles.calibration import Calibration
from models.engine import Engine
from models.engine.pieces import Function
from models.trust.guards.base import Guard, Verdict
from models.trust.observers.series import SeriesObserver
from models.trust.ranges import Ranges


class SeriesGuard(Guard):
    gives_notes = True

    def __init__(self, bundle: Bundle, engine: Engine, calibration: Calibration) -> None:
        signature = engine.surrogate.signature
        super().__init__(signature, Ranges.stated(signature, calibration.ranges), calibration)
        self._observer = SeriesObserver(signature, self.measure, to_arrays(bundle.guard))

    def observer(self, batch: Batch) -> Function:
        return self._observer

    @np.errstate(all="ignore")
    def judge(self, batch: Batch, results: Arrays, reference: Arrays | None = None) -> Verdict:
        return Verdict(*self._observer.judge(batch.inputs, results, self.tolerance or 0))
