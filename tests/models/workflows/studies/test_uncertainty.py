import numpy as np
import pytest
import torch
import xarray
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from data_gen.errors import InputError
from data_gen.masks import encode_mask
from data_gen.validation import check_batch
from models.inference.predictor import Predictor
from models.workflows.studies import running, session
from models.workflows.studies.evaluation import Untrusted
from models.workflows.studies.given import pool_of
from models.workflows.studies.request import Given
from models.workflows.studies.session import Place
from tests.models.architectures.mesh_fno.test_mesh_fno import fitted, washer, washers
from tests.models.workflows.studies.exact import LINE, heat, model, prepare, study, with_solver

END = "end:at(T,x=1)"
START = Given({"h0": np.linspace(1.1, 1.9, 5)[[0, 3, 1, 4, 2]]})


def test_a_normal_input_gives_the_closed_form(rod, tmp_path):
    vary = ["a=normal(2,0.2)", "b=0.25:0.75"]
    outcome = prepare(rod, "uncertainty", vary=vary, quantity=END, limit="end>323").run()
    found, law = outcome.document(), stats.norm(320, 2)
    end = found["results"]["end"]
    assert (end["mean"], end["std"]) == pytest.approx((320, 2), abs=0.01)
    for share, value in end["quantiles"].items():
        low, high = end["quantile_intervals"][share]
        assert value == pytest.approx(law.ppf(float(share)), abs=0.1)
        assert low <= law.ppf(float(share)) <= high
    chance = found["limits"]["end>323"]
    assert chance["chance"] == pytest.approx(law.sf(323), abs=1e-3)
    assert chance["low"] < law.sf(323) < chance["high"] < chance["low"] + 0.02

    outcome.write(tmp_path)
    with xarray.open_dataset(tmp_path / "fields.nc") as fields:
        x, arch = fields.x.values, np.sin(np.pi * fields.x.values)
        np.testing.assert_allclose(fields.T_mean, 300 + 20 * x + 10 * arch, atol=0.01)
        np.testing.assert_allclose(fields.T_std, np.hypot(2 * x, 10 * arch / 12**0.5), atol=0.01)
        assert (fields.T_std.units, fields.x.units) == ("K", "m")


def test_ranges_default_to_the_trained_ones_and_a_base_fixes_the_rest(rod):
    found = study(rod, "uncertainty", Given({"b": np.array(0.0)}), n=1000)
    assert list(found["varied"]) == ["a"]
    assert found["results"]["max(T)"]["mean"] == pytest.approx(320, abs=0.1)
    assert found["results"]["mean(T)"]["std"] == pytest.approx(10 / 12**0.5, rel=0.01)


def test_a_table_is_taken_row_by_row(rod):
    rows = {"a": np.array([1.5, 2.0, 2.9]), "b": np.array([0.2, 0.4, 0.6])}
    found = study(rod, "uncertainty", Given(pools=[pool_of(LINE, rows)]), quantity=END)
    assert found["samples"] == 3
    assert found["results"]["end"]["mean"] == pytest.approx(300 + 10 * rows["a"].mean())


def test_a_seed_repeats_a_study_and_a_stopped_one_goes_on(rod, tmp_path, monkeypatch):
    monkeypatch.setattr(session, "MAX_CHUNK", 100)
    monkeypatch.setattr(session, "KEEP_SECONDS", 0)
    monkeypatch.setattr(running, "SKETCH_SIZES", (64, 64))
    for kind, n in (("uncertainty", 1000), ("sensitivity", 250)):
        seen, kept = [], tmp_path / kind

        def stop(done):
            if done > 500:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            study(rod, kind, place=Place(None, stop, checkpoint=kept), n=n)
        resumed = study(rod, kind, place=Place(None, seen.append, checkpoint=kept), n=n)
        assert seen[0] == 600
        assert resumed == study(rod, kind, n=n) != study(rod, kind, n=n, seed=1)


def test_doubted_samples_go_to_the_solver(rod):
    def truth(a, b):
        return heat(a + (a - 3.5).clamp(min=0), b)

    calls = []
    asked = {"vary": ["a=1:5", "b=0.5"], "quantity": END, "n": 512}
    found = study(with_solver(rod, truth, calls), "uncertainty", **asked)
    assert (found["solved"], found["doubted"]) == (sum(calls), 0)
    assert found["results"]["end"]["mean"] == pytest.approx(330 + 10 * 1.5**2 / 8, abs=0.02)
    with pytest.raises(Untrusted, match=r"knows nothing of .* trained on"):
        study(rod, "uncertainty", **asked)


def test_doubted_samples_with_no_solver_are_counted_and_widen_the_answer(rod):
    inside, outside = (
        study(rod, "uncertainty", vary=[f"a=1:{high}", "b=0.5"], quantity=END, limit="end>329")
        for high in (2.95, 3.15)
    )
    assert inside["doubted"] == 0 < 300 < outside["doubted"]
    assert f"{outside['doubted']:,} of 10,000 samples are doubted" in outside["warnings"][0]
    assert outside["results"]["end"]["mean"] == pytest.approx(320.75, abs=0.01)
    widths = [np.ptp(each["results"]["end"]["mean_interval"]) for each in (inside, outside)]
    assert widths[1] > 3 * widths[0]
    chance = outside["limits"]["end>329"]
    assert chance["low"] < chance["chance"] - outside["doubted"] / 20_000
    with pytest.raises(Untrusted, match="doubted"):
        study(rod, "uncertainty", vary="a=1:3.15", fallback="refuse")


def test_intervals_cover_a_biased_surrogates_truth(biased_rod):
    # In this narrow range its error does not average out.
    found = study(biased_rod, "uncertainty", vary=["a=2.01:2.02", "b=0.5"], quantity=END)
    end = found["results"]["end"]
    assert abs(end["mean"] - 320.15) > 0.05
    assert end["mean_interval"][0] < 320.15 < end["mean_interval"][1]


def test_a_rollout_has_a_value_for_each_frame(filling, tmp_path):
    asked = {"vary": ["rate=0.7", "flow=0.4:0.6"], "quantity": "level:min(h)", "steps": 3}
    outcome = prepare(
        filling, "uncertainty", START, fallback="none", limit="level[-1]>0", **asked
    ).run()
    level, powers = outcome.document()["results"]["level"], 0.7 ** np.arange(3)
    np.testing.assert_allclose(level["mean"], 0.77 * powers + 0.5 * powers.cumsum(), atol=1e-3)
    np.testing.assert_allclose(level["std"], np.sqrt((powers**2).cumsum() / 300), atol=1e-3)
    outcome.write(tmp_path)
    with xarray.open_dataset(tmp_path / "fields.nc") as fields:
        assert fields.h_mean.dims == ("steps", "x")
        assert fields.steps.values.tolist() == [0.5, 1, 1.5]


def test_gaps_stay_gaps(tmp_path):
    hole = np.arange(33) < 4
    output = LINE.outputs[0].replace(gaps=True, mask=encode_mask(hole))

    def holed(a, b):
        return {"T": heat(a, b)["T"].masked_fill(torch.from_numpy(hole), torch.nan)}

    predictor = model(LINE.replace(outputs=(output,)), holed, {"a": (1.0, 3.0), "b": (0.0, 1.0)})
    prepare(predictor, "uncertainty", n=200).run().write(tmp_path)
    with xarray.open_dataset(tmp_path / "fields.nc") as fields:
        np.testing.assert_array_equal(np.isnan(fields.T_std), hole)
    with pytest.raises(InputError, match="probe: got a gap"):
        study(predictor, "uncertainty", quantity="probe:at(T,x=0.01)", n=20)


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"vary": "c=0:1"}, "one of a, b"),
        ({"vary": "a=normal(1,1)"}, "values above 0. Give the law ends"),
        ({"vary": "a[1]=1:2"}, "no index"),
        ({"vary": ["a=2", "b=0"]}, "nothing that varies"),
        ({"limit": "peak>1"}, "--limit: got 'peak'"),
        ({"limit": "max(T)"}, "QUANTITY<=NUMBER"),
        ({"minimise": "max(T)"}, "it is for optimise"),
        ({"n": 10**9}, "less than or equal"),
    ],
)
def test_a_request_that_cannot_work_is_refused_with_its_cause(rod, asked, cause):
    with pytest.raises(InputError, match=cause):
        prepare(rod, "uncertainty", **asked)


def test_a_field_that_nothing_gives_is_refused(filling):
    with pytest.raises(InputError, match=r"h0: .* --base"):
        prepare(filling, "uncertainty")


@given(st.integers(0, 99), st.integers(1, 700), st.sampled_from([1e-20, 1.0, 1e20]))
def test_running_statistics_match_numpys(seed, chunk, scale):
    values = (scale * (300 + np.random.default_rng(seed).gamma(2, size=(3000, 2)))).astype("f4")
    totals = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(running, "SKETCH_SIZES", (256, 256))
        for start in range(0, len(values), max(chunk, 40)):
            part = values[start : start + max(chunk, 40)]
            running.add_moments(totals, "moments", running.moments(part))
            running.Sketch(totals, "sketch").add(part.T)
    exact = values.astype(float)
    found = running.mean_and_deviation(totals["moments"])
    np.testing.assert_allclose(found, [exact.mean(0), exact.std(0, ddof=1)], rtol=1e-5)
    sketch, shares = running.Sketch(totals, "sketch"), np.array([0.05, 0.5, 0.95])
    assert sketch.weighted()[1].sum() == len(values) > 2 * len(sketch.weighted()[1])
    ranks = (exact <= sketch.quantiles(shares)[:, None]).mean(1)
    np.testing.assert_allclose(ranks, shares[:, None].repeat(2, 1), atol=0.004)


def test_a_model_of_one_mesh_supplies_it_and_its_fields_lie_on_it(tmp_path):
    bundle, run = fitted(washers(4, 0), 1), washer()
    mesh = {name: run[name] for name in ("points", "cells")}
    bundle.examples = {name: value[None] for name, value in mesh.items()}
    bundle.manifest = bundle.manifest.replace(data={"one_mesh": True})
    predictor, loss = Predictor(bundle, "cpu"), {"loss": run["loss"]}
    asked = {"vary": "power=choice(18,22)", "n": 4, "fallback": "none"}
    prepare(predictor, "uncertainty", Given(loss), **asked).run().write(tmp_path)
    both = check_batch(bundle.signature, mesh | loss | {"power": np.array([18.0, 22.0])})
    with xarray.open_dataset(tmp_path / "fields.nc") as fields:
        assert fields.T_mean.values == pytest.approx(predictor.estimate(both).outputs["T"].mean(0))
        np.testing.assert_array_equal(fields.x, run["points"][:, 0])
