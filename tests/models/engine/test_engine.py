import copy
import sys
import threading
import time
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from data_gen.arrays import sample_count
from data_gen.errors import InputError
from data_gen.numerics.particles.description import has_particles
from data_gen.signature import Axis, Signature, Variable
from data_gen.tensors import to_arrays, to_tensors
from models.bundles.bundle import SHIPPED, Bundle, bundle_folders
from models.engine import Engine, pieces
from models.engine.cores import dismiss_team, usable_cores
from models.surrogates.base import Surrogate
from models.training.metrics import relative_errors


def fields(*shape, seed=0):
    return {"a": np.random.default_rng(seed).standard_normal(shape, np.float32)}


def exact(surrogate, inputs, steps=None):
    doubled = {name: value.double() for name, value in to_tensors(inputs).items()}
    return to_arrays(copy.deepcopy(surrogate).double()(doubled, steps))


def assert_matches(outputs, expected):
    assert {n: x.shape for n, x in outputs.items()} == {n: x.shape for n, x in expected.items()}
    assert relative_errors(outputs, expected).max() < 1e-5


@pytest.fixture
def small_pieces(monkeypatch):
    for kind in ("cpu", "cuda"):
        monkeypatch.setitem(pieces.CELLS, kind, 1000)
        monkeypatch.setitem(pieces.POINTS, kind, 16)


@pytest.mark.parametrize("samples", [1, 2, 5, 37])
def test_any_batch_matches_the_plain_model(make_fno, device, small_pieces, samples):
    surrogate = make_fno()
    engine = Engine(surrogate, device)
    # On a GPU these are the eager call, the capture and a replay.
    inputs = [fields(samples, 12, 10, seed=seed) for seed in range(3)]
    answers = [engine.predict(each) for each in inputs]
    for each, answer in zip(inputs, answers, strict=True):
        assert_matches(answer, exact(surrogate, each))
        assert_matches(to_arrays(engine.run(to_tensors(each, device))), answer)


@pytest.mark.parametrize("convention", ["periodic", "endpoints"])
@pytest.mark.parametrize("shape", [(1, 300), (1, 1024), (40, 1024), (2, 5000)])
def test_any_grid_reaches_the_working_grid_as_in_the_plain_model(make_fno, convention, shape):
    surrogate, inputs = make_fno((1024,), convention, resolution=128), fields(*shape)
    assert surrogate.working_grid == (128,)
    assert_matches(Engine(surrogate, "cpu").predict(inputs), exact(surrogate, inputs))


def test_rollout_matches_the_plain_model(make_fno, device, small_pieces):
    surrogate, inputs = make_fno(steps=3), fields(11, 12, 10)
    engine = Engine(surrogate, device)
    for steps in (None, 1, 5):
        assert_matches(engine.predict(inputs, steps), exact(surrogate, inputs, steps))


@pytest.mark.parametrize("steps", [None, 2])
def test_then_sees_inputs_and_outputs(make_fno, device, small_pieces, steps):
    def totals(values):
        return {"total": values["a"].flatten(1).amax(1) + values["u"].flatten(1).amax(1)}

    engine, inputs = Engine(make_fno(steps=steps), device), fields(19, 12, 10)
    for _ in range(3):
        answer = engine.predict(inputs, then=totals)
        expected = inputs["a"].max((1, 2)) + answer["u"].reshape(19, -1).max(1)
        np.testing.assert_allclose(answer["total"], expected, rtol=1e-6)


def test_a_bad_sample_spoils_only_itself(make_fno, device):
    surrogate, inputs = make_fno(), fields(3, 12, 10)
    expected = exact(surrogate, inputs)["u"]
    engine = Engine(surrogate, device)
    spoiled = {"a": inputs["a"].copy()}
    spoiled["a"][1, 3, 3] = np.nan
    for _ in range(3):
        answer = engine.predict(spoiled)["u"]
        assert np.isnan(answer[1]).all()
        assert_matches({"u": answer[::2]}, {"u": expected[::2]})
    assert_matches(engine.predict(inputs), {"u": expected})


@pytest.mark.parametrize("scale", [1e-8, 1e3, 1e8])
def test_inputs_of_any_size_match_the_plain_model(make_fno, device, scale):
    surrogate, inputs = make_fno(), {"a": scale * fields(2, 12, 10)["a"]}
    assert_matches(Engine(surrogate, device).predict(inputs), exact(surrogate, inputs))


def test_the_surrogate_stays_plain_and_differentiable(make_fno, device):
    engine = Engine(make_fno(), device)
    a = to_tensors(fields(1, 12, 10), device)["a"].requires_grad_()
    engine.predict(fields(1, 12, 10))
    engine.surrogate({"a": a})["u"].sum().backward()
    assert a.grad.abs().sum() > 0


class Line(Surrogate):
    """u = slope * (x + t), which notes the most points that it was given at once."""

    pointwise = ("n",)
    static = True

    def __init__(self, sizes):
        axes = (Axis(name="n", kind="points", size=4), Axis(name="c", kind="component", size=2))
        inputs = (Variable(name="slope"), Variable(name="points", axes=("n", "c")))
        outputs = (Variable(name="u", axes=("n",)),)
        super().__init__(Signature(axes=axes, inputs=inputs, outputs=outputs))
        self.note = sizes.append

    def step(self, inputs):
        self.note(inputs["points"][..., 0].numel())
        return {"u": inputs["slope"][:, None] * inputs["points"].sum(-1)}


class Centred(Line):
    """Each point's answer depends on all the others."""

    pointwise = ()

    def step(self, inputs):
        u = super().step(inputs)["u"]
        return {"u": u - u.mean(1, keepdim=True)}


def test_points_are_split_only_where_the_surrogate_allows_it(device, small_pieces):
    inputs = {"slope": np.ones(2, np.float32), "points": fields(2, 100, 2)["a"]}
    u = inputs["points"].sum(-1)
    answer = Engine(Centred([]), device).predict(inputs)
    assert_matches(answer, {"u": u - u.mean(1, keepdims=True)})


@pytest.mark.parametrize("points", [1, 5, 100])
def test_points_go_in_bounded_chunks(device, small_pieces, points):
    sizes = []
    inputs = {"slope": np.arange(1, 8, dtype=np.float32), "points": fields(7, points, 2)["a"]}
    answer = Engine(Line(sizes), device).predict(inputs)
    assert_matches(answer, {"u": inputs["slope"][:, None] * inputs["points"].sum(-1)})
    assert max(sizes) <= 16


class Doubling(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, x):
        raise AssertionError("the engine should have folded this")

    def for_inference(self):
        return self.network


def test_modules_are_swapped_for_their_inference_form(make_fno, device):
    surrogate, inputs = make_fno(), fields(2, 12, 10)
    expected = exact(surrogate, inputs)
    surrogate.network = Doubling(surrogate.network)
    engine = Engine(surrogate, device)
    assert_matches(engine.predict(inputs), expected)
    assert isinstance(engine.surrogate.network, Doubling)


@pytest.mark.parametrize(("static", "expected"), [(True, [2] * 4), (False, [8])])
def test_a_full_batch_is_cut_for_transfers_only_if_graphs_make_that_cheap(
    make_fno, small_pieces, static, expected
):
    sizes = []

    def once(function, inputs):
        sizes.append(sample_count(inputs))
        return function(inputs)

    surrogate, inputs = make_fno(), fields(8, 12, 10)
    surrogate.static = static
    engine = Engine(surrogate, "cpu")
    engine._transfers = SimpleNamespace(
        once=lambda function, inputs: to_arrays(once(function, inputs)),
        overlapped=lambda function, parts: (once(function, part) for part in parts),
    )
    assert_matches(engine.predict(inputs), exact(surrogate, inputs))
    assert sizes == expected


@pytest.mark.cuda
def test_a_step_that_reads_the_device_still_replays_its_network(make_fno):
    surrogate, inputs = make_fno(), fields(2, 12, 10)
    surrogate.static = False
    surrogate.input_scaling.register_forward_hook(lambda _, __, x: x * (x.sum().item() < 1e9))
    engine = Engine(surrogate, "cuda")
    for _ in range(3):
        assert_matches(engine.predict(inputs), exact(surrogate, inputs))
    assert len(engine._graphs.graphs) == 1


@pytest.mark.cuda
def test_graphs_are_bounded_and_captured_beside_other_threads(make_fno, monkeypatch):
    monkeypatch.setattr("models.engine.gpu.graphs.MAX_GRAPHS", 4)
    surrogate, done = make_fno(), threading.Event()
    engine = Engine(surrogate, "cuda")

    def neighbour():
        while not done.is_set():
            torch.ones(1000, device="cuda").sum().item()

    thread = threading.Thread(target=neighbour)
    thread.start()
    try:
        for size in range(8, 18):
            inputs = fields(1, size, 9)
            for _ in range(2):
                engine.predict(inputs)
            assert_matches(engine.predict(inputs), exact(surrogate, inputs))
    finally:
        done.set()
        thread.join()
    assert 0 < len(engine._graphs.graphs) <= 4
    assert not engine._graphs.failures


def test_an_unknown_precision_is_refused(make_fno):
    with pytest.raises(InputError, match="precision"):
        Engine(make_fno(), "cpu", "float8")


@given(st.integers(1, 10**6))
def test_buckets_waste_under_a_half(samples):
    size = pieces.bucket(samples)
    assert samples <= size < 1.5 * samples
    assert pieces.bucket(size) == size


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "10000 100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
    ],
)
def test_a_container_quota_limits_the_cores(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == cores


@pytest.mark.parametrize("name", bundle_folders(SHIPPED))
def test_every_shipped_model_matches_its_plain_form(device, name):
    bundle = Bundle.load(SHIPPED / name)
    examples = bundle.examples or bundle.equation.samples(0, [0])
    inputs = {variable.name: examples[variable.name][:1] for variable in bundle.signature.inputs}
    # A GPU adds up the forces in any order, and collisions amplify that rounding.
    steps = 3 if has_particles(bundle.signature) and device.type == "cuda" else None
    expected = to_arrays(bundle.surrogate(to_tensors(inputs), steps))
    assert_matches(Engine(bundle.surrogate, device).predict(inputs, steps), expected)


@pytest.mark.parametrize(("patch", "expected"), [(1, [8] * 4), (2, [32]), (4, [32])])
def test_a_piece_holds_more_samples_where_the_network_works_on_patches(make_fno, patch, expected):
    def noting(values):
        sizes.append(sample_count(values))
        return {}

    sizes, engine = [], Engine(make_fno((64, 64), patch=patch, layers=1), "cpu")
    more = pieces.budget(engine.device) // pieces.CELLS["cpu"]
    engine.predict(fields(32 * more, 64, 64), then=noting)
    assert sizes == [size * more for size in expected]


@pytest.mark.skipif(sys.platform != "linux", reason="other OpenMPs only put their threads to sleep")
def test_a_dismissed_team_ends_and_starts_again(request):
    usual = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(usual))
    torch.set_num_threads(2)

    def threads():
        return {thread.id for thread in psutil.Process().threads()}

    dismiss_team()
    for _ in range(2):
        before = threads()
        assert torch.ones(2**20).sum() == 2**20
        helpers, deadline = threads() - before, time.monotonic() + 30
        dismiss_team()
        while helpers & threads() and time.monotonic() < deadline:
            time.sleep(0.01)
        assert helpers and not helpers & threads()
