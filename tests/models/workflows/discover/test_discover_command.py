import h5py
import numpy as np
import pandas as pd
import pytest

from data_gen.errors import FormatError, InputError
from data_gen.files import Occupied
from data_gen.validation import check_batch
from models.bundles.bundle import Bundle
from models.inference.predictor import Predictor
from models.workflows.discover.generating import equation_of

X, T = np.linspace(0, 100, 41), np.arange(60) * 2.0


def rod(amplitudes, t=T):
    """Kelvin along 100 mm with insulated ends, at a diffusivity of 10 mm²/s."""
    k = np.pi / 100 * np.arange(1, len(amplitudes) + 1)
    return 300 + (amplitudes * np.exp(-10 * k**2 * t[:, None])) @ np.cos(k[:, None] * X)


def block(power, start=295.0):
    """Every 5 s, of T' = (293 - T) / 400 + 0.003 power."""
    values = [start]
    for settled in 293 + 1.2 * power:
        values.append(settled + (values[-1] - settled) * np.exp(-5 / 400))
    return np.array(values)


@pytest.fixture(scope="module")
def rod_model(command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rod")
    noisy = rod([20, 10, 8]) + np.random.default_rng(0).normal(0, 0.05, (60, 41))
    np.savez(folder / "rod.npz", T=noisy.T[::-1], x=X[::-1], t=1.7e9 + T)
    return folder / "model", command(
        "discover", folder / "rod.npz", "-o", folder / "model", "--json"
    )


def predicted(folder, steps, **inputs):
    predictor = Predictor(Bundle.load(folder), "cpu")
    return predictor.predict(check_batch(predictor.signature, inputs, steps))


def test_a_rod_in_real_units_with_any_order_of_axes(rod_model):
    folder, found = rod_model
    assert found["equations"] == {"T": {"T_xx": pytest.approx(10, rel=0.01)}}
    low, high = found["intervals"]["T"]["T_xx"]
    assert low < found["equations"]["T"]["T_xx"] < high and found["rivals"]["T"]
    card = Predictor(Bundle.load(folder), "cpu").card()
    assert card["training"]["equations"] == found["equations"] and not card["solver"]
    assert card["description"].startswith("T_t = ")


def test_a_new_start_is_answered_within_its_bound_for_the_whole_run(rod_model):
    exact = rod([5, 12, 0, 4])
    answer = predicted(rod_model[0], 59, T0=exact[0])
    error = np.linalg.norm(answer.outputs["T"][0] - exact[1:]) / np.linalg.norm(exact[1:] - 300)
    assert answer.source[0] == "surrogate" and error < answer.error_bound[0] < 0.1


@pytest.mark.parametrize(
    ("start", "reason"), [(rod([5])[0] + 100, "measured range"), (300 + 15.0 * (X > 50), "steeper")]
)
def test_a_start_beyond_the_measurements_is_refused(rod_model, start, reason):
    answer = predicted(rod_model[0], 5, T0=start)
    assert answer.source[0] == "refused" and reason in answer.reasons[0]


def test_the_model_makes_data_that_obeys_its_equation(rod_model):
    equation = equation_of(rod_model[0], {"steps": "3"})
    made = {name: x.numpy() for name, x in equation.generate(0, range(4), "cpu").items()}
    assert made["T"].shape == (4, 3, 41) and len(np.unique(made["T0"][:, 0])) == 4
    first, last = (
        np.trapezoid((x - 300) * np.cos(np.pi * X / 100)) for x in (made["T0"], made["T"][:, -1])
    )
    assert last / first == pytest.approx(np.exp(-60 * (np.pi / 100) ** 2), rel=2e-3)


def test_generate_takes_the_folder_and_discover_reads_what_it_writes(rod_model, command, tmp_path):
    command("generate", rod_model[0], "-n", 4, "-o", tmp_path / "made.h5", "--set", "steps=30")
    with h5py.File(tmp_path / "made.h5") as file:
        assert file["T"].shape == (4, 30, 41)
    again = command("discover", tmp_path / "made.h5", "-o", tmp_path / "again", "--json")
    assert again["equations"] == {"T": pytest.approx(rod_model[1]["equations"]["T"], rel=0.01)}


def test_a_folder_of_logs_with_dates_units_gaps_and_a_schedule(command, tmp_path):
    rng, name = np.random.default_rng(0), "<b>T</b>"
    (tmp_path / "logs").mkdir()
    for run, length in enumerate((200, 160)):
        power = np.repeat(rng.uniform(0, 50, length // 20), 20)
        values = block(power)[:-1] + rng.normal(0, 0.02, length)
        values[50] = np.nan
        times = pd.to_datetime(1.7e9 + 5 * np.arange(length), unit="s")
        log = pd.DataFrame({"Time": times, f"{name} [K]": values, "power [W]": power})
        log.to_csv(tmp_path / "logs" / f"day{run}.csv", index=False)
    found = command("discover", tmp_path / "logs", "-o", tmp_path / "model", "--json")
    truth = {"1": 293 / 400, name: -1 / 400, "power": 0.003}
    assert found["equations"] == {name: pytest.approx(truth, rel=0.02)}
    report = (tmp_path / "model" / "report.html").read_text(encoding="utf-8")
    assert "<b>" not in report and "&lt;b&gt;T" in report and "data:image/png" in report
    power = np.linspace(40, 15, 30)
    answer = predicted(tmp_path / "model", None, **{f"{name}0": 300.0, "power": power})
    assert answer.outputs[name][0] == pytest.approx(block(power, 300)[1:], abs=0.05)


def test_noise_saves_no_model_and_nothing_unrelated_is_replaced(rod_model, command, tmp_path):
    np.savez(tmp_path / "noise.npz", u=np.random.default_rng(0).normal(size=200), t=np.arange(200))
    found = command("discover", tmp_path / "noise.npz", "-o", tmp_path / "out", "--json")
    assert found["equations"] == {} and found["model"] is None
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["report.html"]
    (tmp_path / "out" / "report.html").write_text("mine")
    with pytest.raises(Occupied):
        command("discover", tmp_path / "noise.npz", "-o", tmp_path / "out")
    np.savez(tmp_path / "decay.npz", u=np.exp(-T / 50), t=T)
    before = (rod_model[0] / "report.html").read_bytes()
    with pytest.raises(Occupied, match="another model"):
        command("discover", tmp_path / "decay.npz", "-o", rod_model[0])
    assert (rod_model[0] / "report.html").read_bytes() == before


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"u": rod([1])}, "No times"),
        ({"u": rod([1])[:41], "x": X, "t": T[:41]}, "--axes u="),
        ({"u": rod([1])[:5], "x": X, "t": T[:5]}, "at least 12"),
        ({"u": np.ones(60), "t": T}, "never change"),
        ({"u": np.where(T == 4, np.inf, T), "t": T}, "infinite"),
    ],
)
def test_data_that_cannot_be_used_names_the_cause(loaded, arrays, message):
    with pytest.raises((InputError, FormatError), match=message):
        loaded(arrays)


def test_columns_x_and_y_of_a_log_are_unknowns_and_a_repeated_end_closes_an_axis(loaded):
    assert loaded({"x": T**2, "y": np.sin(T / 9), "u": np.cos(T / 9), "t": T}).unknowns == (
        "x",
        "y",
        "u",
    )
    ring = np.sin(2 * np.pi * X / 100 - T[:, None] / 9)
    assert loaded({"u": ring, "x": X, "t": T}).closed == ("x",)


def test_a_start_near_an_end_that_was_never_stirred_is_refused(command, tmp_path):
    def spot(centre):
        age = T[:30, None] + 10
        return np.exp(-((X - centre) ** 2) / (2 * age)) / np.sqrt(age)

    np.savez(tmp_path / "spot.npz", c=spot(50), x=X, t=T[:30])
    command("discover", tmp_path / "spot.npz", "-o", tmp_path / "model")
    inside, near = (predicted(tmp_path / "model", 4, c0=spot(x)[0]) for x in (40, 8))
    assert inside.outputs["c"][0] == pytest.approx(spot(40)[1:5], abs=1e-3)
    assert near.source[0] == "refused" and "left quiet" in near.reasons[0]


def test_a_noisy_position_alone_gives_a_model_that_answers_within_its_bound(command, tmp_path):
    def spring(t, size):
        position = size * np.exp((-0.1 + 2j) * t)
        return position.real, ((-0.1 + 2j) * position).real

    t = np.arange(600) * 0.025
    np.savez(
        tmp_path / "q.npz", t=t, q=spring(t, 1)[0] + np.random.default_rng(0).normal(0, 0.004, 600)
    )
    command("discover", tmp_path / "q.npz", "-o", tmp_path / "model")
    q, rate = spring(t[:41], 0.6j)
    answer = predicted(tmp_path / "model", 40, q0=q[0], q_t0=rate[0])
    error = np.linalg.norm(answer.outputs["q"][0] - q[1:]) / np.linalg.norm(q[1:])
    assert error < answer.error_bound[0] < 0.1
