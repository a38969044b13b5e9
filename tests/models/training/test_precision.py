import math

from models.training import stepper
from models.training.stage import Task
from models.training.trainer import Budget
from models.workflows.fit import FitSpec, fit
from tests.models.workflows.test_fit import CPU, SMALL, error, heat


def test_bfloat16_does_not_cap_the_accuracy(monkeypatch):
    monkeypatch.setattr(stepper, "has_bfloat16", lambda: True)

    def reached():
        spec = FitSpec(SMALL.replace(layers=1), Task(CPU, training=heat(200, 0)), Budget(700))
        return error(fit(spec), heat(50, 1))

    # float32 reaches 4e-4, which is far under bfloat16's rounding.
    watched = reached()
    assert watched < 1e-3
    monkeypatch.setattr(stepper, "MOST_ROUNDING", math.inf)
    assert reached() > 2 * watched
