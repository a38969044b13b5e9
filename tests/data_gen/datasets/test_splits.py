"""Runs are found from the values alone, and stay on one side of every split."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_gen.datasets.dataset import MemoryDataset
from data_gen.datasets.fingerprints import Fingerprints, Sketches, first_alike
from data_gen.datasets.runs import find_runs
from data_gen.datasets.splits import Folds, split
from data_gen.errors import TrainingError
from data_gen.signature import Axis, Signature, Variable

NODES = 24
KINDS = {0: (), 1: ("x",)}


def dataset(u, **inputs):
    """`u` is the output. Axes between the samples and x are frames."""
    axes = {"x": Axis(name="x", size=u.shape[-1], convention="periodic")}

    def variable(name, values):
        if values.ndim < 3:
            return Variable(name=name, axes=KINDS[values.ndim - 1], gaps=np.isnan(values).any())
        axes[f"{name}_t"] = Axis(name=f"{name}_t", kind="component", size=values.shape[1])
        return Variable(name=name, axes=(f"{name}_t", "x"))

    given, outputs = [variable(*item) for item in inputs.items()], [variable("u", u)]
    signature = Signature(axes=tuple(axes.values()), inputs=given, outputs=outputs)
    return MemoryDataset(signature, inputs | {"u": u})


def fields(count, seed=0, nodes=NODES):
    a, b = np.random.default_rng(seed).normal(size=(2, count, 5))
    angles = 2 * np.pi * np.arange(1, 6)[:, None] * np.arange(nodes) / nodes
    return a @ np.cos(angles) + b @ np.sin(angles)


def static(a, **inputs):
    return dataset(np.tanh(a), a=a, **inputs)


def trajectories(count, frames, seed=0):
    """[runs, frames, x]: each field drifts from one random state towards another."""
    angle = np.linspace(0, 1, frames)[:, None]
    first, second = fields(count, seed)[:, None], fields(count, seed + 1)[:, None]
    return np.cos(angle) * first + np.sin(angle) * second


def runs_of(data):
    return find_runs(data, Sketches.of(data))


def assert_runs(data, expected):
    assert first_alike(runs_of(data).labels).tolist() == first_alike(expected).tolist()


@given(st.integers(0, 99), st.sampled_from([0, 1e-6, 1e-2]), st.sampled_from([0, 300]))
def test_copies_and_near_copies_are_one_run(seed, noise, offset):
    rng = np.random.default_rng(seed)
    origins = rng.integers(40, size=100)
    a = offset + fields(40, seed)[origins] + noise * rng.normal(size=(100, NODES))
    assert_runs(static(a), origins)


@given(st.integers(0, 99), st.integers(1, 4), st.integers(1, 3))
def test_shuffled_windows_find_their_runs(seed, history, following):
    frames = trajectories(6, 15, seed)
    windows = np.lib.stride_tricks.sliding_window_view(frames, history + following, 1)
    order = np.random.default_rng(seed).permutation(windows.shape[0] * windows.shape[1])
    samples = windows.reshape(-1, *windows.shape[2:]).swapaxes(1, 2)[order]
    assert_runs(dataset(samples[:, history:], past=samples[:, :history]), order // windows.shape[1])


@pytest.mark.parametrize("runs", [8, 40])
def test_snapshots_that_share_parameters_are_one_run(runs):
    origins, reynolds = np.arange(runs).repeat(6), np.linspace(100, 900, runs).repeat(6)
    frames = trajectories(runs, 12)
    # No output is any sample's input.
    before, after = (frames[:, first::2].reshape(-1, NODES) for first in (0, 1))
    assert_runs(dataset(after, before=before, reynolds=reynolds), origins)
    assert_runs(dataset(after, reynolds=reynolds, time=np.tile(np.arange(6.0), runs)), origins)


@pytest.mark.parametrize("case", ["levels", "one start", "one end", "one huge", "gaps"])
def test_independent_samples_stay_apart(case):
    a, rate = fields(80), np.random.default_rng(0).uniform(1, 2, (2, 80))
    data = {
        "levels": lambda: static(a, rate=np.arange(80.0) % 8),
        "one start": lambda: dataset(a, a=a[[0] * 80], p=rate[0], q=rate[1], b=fields(80, 1)),
        "one end": lambda: dataset(a[[0] * 80], a=a),
        "one huge": lambda: static(a * np.r_[1e6, np.ones(79)][:, None]),
        "gaps": lambda: static(np.where(fields(80, 1) > 2, np.nan, a)),
    }[case]()
    assert runs_of(data).count == 80


def test_a_dense_sweep_does_not_merge_into_a_few_runs():
    rate = np.random.default_rng(0).uniform(1, 2, 3000)
    sizes = np.bincount(runs_of(dataset(rate[:, None] * fields(1), rate=rate)).labels)
    assert len(sizes) > 2000 and sizes.max() < 10


@pytest.mark.parametrize("count", [4, 7, 60, 199, 200, 1000])
def test_a_split_loses_no_sample_and_parts_no_run(count):
    origins = np.random.default_rng(0).permutation(np.arange(count).repeat(2))
    data = static(fields(count)[origins])
    parts = split(data, runs_of(data), seed=0)
    assert isinstance(parts, Folds) == (count < 200)
    if isinstance(parts, Folds):
        sets = [parts.only(fold) for fold in range(len(parts))]
        for fold, held in enumerate(sets):
            assert sorted([*held.indices, *parts.without([fold]).indices]) == [*range(len(data))]
    else:
        sets = [parts.training, parts.validation, parts.calibration]
        assert len(parts.training) > 0.7 * len(data) and len(parts.calibration) >= 2 * 50
    assert sorted(np.concatenate([each.indices for each in sets])) == [*range(len(data))]
    assert sum(len(set(origins[each.indices])) for each in sets) == count
    assert len({each.group(i) for each in sets for i in range(len(each))}) == count


def test_one_shuffled_record_is_split_by_time_and_shares_no_frame():
    record, times = fields(83), np.random.default_rng(0).permutation(80)
    data = dataset(record[times + 3], past=record[times[:, None] + np.arange(3)])
    folds = split(data, runs_of(data), seed=0)
    for fold in range(4):
        held, trained = times[folds.only(fold).indices], times[folds.without([fold]).indices]
        assert np.ptp(held) <= 22 and len(trained) > 50
        assert np.abs(held[:, None] - trained).min() > 3


def test_copies_do_not_count_towards_the_fewest_samples():
    data = static(fields(3)[[0, 1, 2] * 5])
    with pytest.raises(TrainingError, match="has 3, not counting copies"):
        split(data, runs_of(data), seed=0)


def matches(trained, data):
    stored = Fingerprints.of(Sketches.of(trained)).to_arrays()
    return Fingerprints.from_arrays(stored).matches(Sketches.of(data, trained.signature))


@pytest.mark.parametrize(
    "resaved",
    [
        lambda a: a,
        lambda a: a.astype(np.float16),
        lambda a: a.round(2),
    ],
)
@pytest.mark.parametrize("known", [1, 30])
def test_fingerprints_pick_out_training_samples_among_fresh_ones(resaved, known):
    a = 5 + fields(200)
    mixed = np.concatenate([a[::-3][:known], 5 + fields(300, 1)])
    found = matches(static(a), static(resaved(mixed).astype(float)))
    assert np.flatnonzero(found).tolist() == [*range(known)]


@pytest.mark.parametrize("nodes", [37, 48, 100])
def test_fingerprints_hold_on_another_grid(nodes):
    trained = static(fields(60))
    assert matches(trained, static(fields(60, nodes=nodes))).all()
    assert not matches(trained, static(fields(60, 1, nodes))).any()


@pytest.mark.parametrize("count", [20, 1000])
@pytest.mark.parametrize("even", [False, True])
def test_fresh_values_of_one_parameter_are_not_taken_for_trained_ones(count, even):
    def sweep(rate):
        return dataset(rate[:, None] * fields(1), rate=rate)

    rng = np.random.default_rng(0)
    rate = np.linspace(1, 2, count) if even else rng.uniform(1, 2, count)
    assert matches(sweep(rate), sweep(rng.uniform(1, 2, 300))).mean() < 0.01
    assert matches(sweep(rate), sweep(rate.round(6))).mean() > 0.95


def test_other_windows_of_a_trained_run_are_noticed_but_not_what_follows_it():
    frames = fields(41)
    trained = dataset(frames[1:30:2], before=frames[:30:2])
    assert matches(trained, dataset(frames[2:29:2], before=frames[1:28:2])).all()
    assert not matches(trained, dataset(frames[30:], before=frames[29:-1])).any()


@pytest.mark.parametrize(
    ("name", "units", "count"), [("T", "", 80), ("T", "K", 80), ("t", "mm", 80), ("T", "s", 8)]
)
def test_a_temperature_or_a_thickness_is_no_clock(name, units, count):
    values = np.random.default_rng(0).uniform(1, 2, 80)
    data = dataset(fields(80), size=np.arange(80.0) % 8, **{name: values})
    size, other = data.signature.inputs
    data.signature = data.signature.replace(inputs=(size, other.replace(units=units)))
    # A few pairs of runs are near copies by chance.
    assert runs_of(data).count == pytest.approx(count, 0.1)
