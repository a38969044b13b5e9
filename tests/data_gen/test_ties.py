import itertools

import numpy as np
import pytest
from scipy.stats import qmc

from data_gen.numerics.ties import find_ties


def tied(*columns):
    values = np.column_stack(columns)
    return {tie.column: tie for tie in find_ties(values, np.ones(values.shape[1], bool))}


@pytest.mark.parametrize(("runs", "width"), [(6, 2), (9, 3), (12, 3), (20, 6), (64, 4)])
def test_independent_columns_are_not_tied(runs, width):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        even = qmc.LatinHypercube(width, seed=seed).random(runs)
        for design in even, 10 ** (4 * even), rng.integers(0, 3, (runs, width)):
            assert not tied(design)
            assert not tied(design.repeat(5, 0))


def test_factorial_and_one_at_a_time_designs_are_not_tied():
    assert not tied(np.array([*itertools.product([1, 2, 4], [300, 320], [0.1, 0.2, 0.3, 0.4])]))
    assert not tied(np.vstack([1 + step * np.eye(4) for step in (0, 0.1, 0.2, 0.5)]))


@pytest.mark.parametrize(
    ("law", "causes", "accuracy"),
    [
        (lambda T, U, D: U * D / 1.5e-5, [1, 2], 1e-8),
        (lambda T, U, D: T - 273.15, [0], 1e-8),
        (lambda T, U, D: 2.414e-5 * 10 ** (247.8 / (T - 140)), [0], 1e-3),
        (lambda T, U, D: 1 - U / 20 - 5 * D, [1, 2], 1e-8),
    ],
)
def test_a_tie_gives_its_column_in_fresh_runs(law, causes, accuracy):
    runs = np.random.default_rng(0).uniform([290, 1, 0.01], [360, 10, 0.05], (130, 3))
    runs = np.column_stack([runs, law(*runs.T)])
    ((column, tie),) = tied(runs[:30]).items()
    fresh = runs[30:] * [1, 1, 1, 1.3]
    assert (column, tie.causes) == (3, causes)
    assert tie.expected(fresh) == pytest.approx(runs[30:, 3], rel=accuracy, abs=1e-9)


def test_a_result_is_found_before_its_parameters_too():
    load, span, depth = np.random.default_rng(0).uniform(1, 2, (3, 60))
    assert [*tied(load * span**2 / depth**2, load, span, depth)] == [0]
    assert [*tied(load, span, depth, load * span**2 / depth**2, span * depth)] == [3, 4]
