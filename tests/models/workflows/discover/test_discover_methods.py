import numpy as np
import pytest

from benchmarks import discover_cases as cases
from data_gen.errors import InputError
from models.workflows.discover.flow import drafted, suited
from models.workflows.discover.library import Hints


def named(system):
    return {n: {str(t): v for t, v in terms.items()} for n, terms in system.equations.items()}


def assert_found(equations, truth, rel):
    for name, terms in truth.items():
        assert equations[name] == pytest.approx(terms, rel=rel)


def burgers(x=None):
    """An exact solution, by the Cole-Hopf transform."""
    x, t = np.arange(96) * 2 * np.pi / 96 if x is None else x, np.linspace(0, 4, 60)[:, None]
    waves = [(a * np.exp(-0.2 * k**2 * t), k * x + k, k) for a, k in ((1.0, 1), (0.5, 2), (0.2, 3))]
    phi = 1.8 + sum(a * np.cos(angle) for a, angle, _ in waves)
    u = 0.4 * sum(a * k * np.sin(angle) for a, angle, k in waves) / phi
    return cases.Case({"u": u, "x": x, "t": t.ravel()}, {"u": {"u*u_x": -1, "u_xx": 0.2}})


@pytest.mark.parametrize(
    ("method", "noise", "rel"), [(None, 0, 1e-3), (None, 0.1, 0.05), ("pde-find", 0, 0.01)]
)
def test_burgers(discovered, method, noise, rel):
    case = burgers().noisy(noise, 0)
    outcome = discovered(case.arrays, method)
    assert_found(outcome.equations, case.truth, rel)
    assert outcome.verdict == "good" and outcome.draft.records.periodic == {"x"}


def test_a_window_on_a_field_with_uneven_nodes_gets_driven_ends(discovered):
    case = burgers(np.linspace(0, 1, 70) * np.linspace(3, 4.5, 70))
    outcome = discovered(case.arrays)
    assert_found(outcome.equations, case.truth, 2e-3)
    assert outcome.draft.system.signature.forcing == ("u_x_low", "u_x_high")
    assert outcome.rollout_error < 2e-3


def test_intervals_hold_the_truth_about_as_often_as_they_say(loaded):
    held = []
    for seed in range(15):
        case = burgers().noisy(0.05, seed)
        estimates = drafted(loaded(case.arrays), Hints(), "weak")[0].findings()["u"].estimates
        held += [abs(e.value - case.truth["u"][str(t)]) <= e.reach for t, e in estimates.items()]
        assert all(e.reach < 0.1 * abs(e.value) and e.chosen > 0.7 for e in estimates.values())
    assert np.mean(held) >= 0.8


@pytest.mark.parametrize("known", [[], ["sin(q)"], ["q_tt = -9*sin(q)"]])
def test_a_position_alone_gives_an_equation_of_second_order(loaded, known):
    t = np.sort(np.random.default_rng(0).uniform(0, 12, 400))
    swing = cases.solved(lambda _, y: [y[1], -9 * np.sin(y[0]) - 0.2 * y[1]], [2.5, 0], t)
    truth = {"q": {"q_t": 1}, "q_t": {"sin(q)": -9, "q_t": -0.2}}
    records = loaded(cases.Case({"q": swing[:, 0], "t": t}, truth).noisy(0.01, 0).arrays)
    system = drafted(records, Hints(known=known), "weak")[0].system
    assert_found(named(system), truth, 0.02)


@pytest.mark.parametrize("kind", ["series", "walk", "field"])
def test_noise_gives_no_equation(discovered, kind):
    noise = np.random.default_rng(0).normal(size=(300, 40))
    u = {"series": noise[:, 0], "walk": noise[:, 0].cumsum(), "field": noise}[kind]
    outcome = discovered(
        {"u": u, "t": np.arange(300.0)} | ({"x": np.arange(40.0)} if u.ndim > 1 else {})
    )
    assert (outcome.equations, outcome.verdict, outcome.parts) == ({}, "none", ())


def test_a_missing_term_is_called_poor_until_it_is_added(discovered):
    t = np.linspace(0, 20, 800)
    q, v = cases.solved(lambda _, y: [y[1], np.sin(5 * y[0]) - y[0] - 0.1 * y[1]], [3, 0], t).T
    poor = discovered({"q": q, "v": v, "t": t})
    assert poor.verdict == "poor" and "poor" in poor.judgement() and not poor.general
    mended = discovered({"q": q, "v": v, "t": t}, terms=["sin(5*q)"])
    assert_found(mended.equations, {"v": {"q": -1, "v": -0.1, "sin(5*q)": 1}}, 1e-3)
    assert mended.verdict == "good"


def test_one_travelling_wave_names_the_terms_that_it_cannot_tell_apart(discovered):
    x, t = np.arange(128) * 40 / 128 - 20, np.linspace(0, 8, 41)
    outcome = discovered({"u": 0.5 / np.cosh((x + 4 - t[:, None]) / 2) ** 2, "x": x, "t": t})
    assert set(outcome.as_json()["indistinguishable"]["u"]["u_x"]) == {"u*u_x", "u_xxx"}
    assert not outcome.general


def test_a_film_run_backwards_is_refused_with_the_time_reached(discovered):
    arrays = burgers().arrays
    outcome = discovered(arrays | {"u": arrays["u"][::-1]})
    assert outcome.equations["u"]["u_xx"] == pytest.approx(-0.2, rel=1e-2)
    assert outcome.verdict == "refused" and not outcome.parts
    assert "ill-posed" in outcome.refusal and "blows up after t = " in outcome.refusal


def test_ude_completes_lotka_volterra(discovered):
    case = cases.lotka_volterra(0)
    outcome = discovered(case.arrays, known=case.known)
    assert outcome.method == "ude" and not outcome.draft.notes
    assert_found(outcome.equations, case.truth, 0.05)


def test_dl_pde_reads_moving_sensors(discovered):
    field = burgers(np.linspace(0, 6, 2000))
    field.arrays["u"] = field.arrays["u"].T
    case = cases.scattered(field, 1500, 0).noisy(0.02, 0)
    outcome = discovered(case.arrays)
    assert outcome.method == "dl-pde"
    assert_found(outcome.equations, case.truth, 0.1)


def test_pde_net_is_chosen_for_a_coarse_grid_and_learns_consistent_stencils(loaded):
    case = cases.coarse_burgers(2, 0, fine=64, frames=34)
    records = loaded(case.arrays)
    assert suited(records, Hints()) == "pde-net"
    system = drafted(records, Hints(), "pde-net")[0].system
    assert_found(named(system), case.truth, 0.1)
    for stencil in system.stencils:
        power = np.arange(-3, 4) ** stencil.order
        assert [sum(stencil.weights), power @ stencil.weights] == pytest.approx(
            [0, stencil.order], abs=1e-9
        )
    assert len(system.stencils) == 4


def test_the_autoencoder_finds_a_hidden_oscillator_and_predicts_its_channels(command, tmp_path):
    arrays = cases.lifted_oscillator(0).arrays
    np.savez(tmp_path / "film.npz", **arrays)
    found = command("discover", tmp_path / "film.npz", "-o", tmp_path / "model", "--json")
    terms = found["equations"]
    values = np.linalg.eigvals([[terms[n][m] for m in terms] for n in terms])
    assert sorted(values, key=np.imag) == pytest.approx([-0.1 - 2j, -0.1 + 2j], rel=0.05)
    np.savez(tmp_path / "start.npz", u0=arrays["u"][100])
    command(
        "predict",
        tmp_path / "model",
        tmp_path / "start.npz",
        "-o",
        tmp_path / "out.npz",
        "--steps",
        40,
    )
    assert np.load(tmp_path / "out.npz")["u"] == pytest.approx(arrays["u"][101:141], abs=0.08)


@pytest.mark.parametrize(
    "text",
    ["__import__('os').system('true')", "u**", "w", "sin(u", "u^9", "u_xxxxx", "log(u)", "u+u_x"],
)
def test_terms_outside_the_vocabulary_are_refused(discovered, text):
    with pytest.raises(InputError):
        discovered(burgers().arrays, terms=[text])


@pytest.mark.parametrize(
    "text", ["-1*u*u_x", "u_t = -1 u_x*u", "du/dt = -1e0*u * u_x + u_xx", "u: -1*u^1*u_x"]
)
def test_known_terms_keep_their_coefficients(loaded, text):
    draft = drafted(loaded(burgers().noisy(0.02, 0).arrays), Hints(known=[text]), "weak")[0]
    terms = {str(term): value for term, value in draft.system.equations["u"].items()}
    assert terms == {"u*u_x": -1.0, "u_xx": pytest.approx(0.2, rel=0.02)}


def test_the_measured_pendulum_and_drive(shared_data, loaded):
    folder = shared_data / "public" / "equations"
    found = []
    for case in (cases.pendulum(folder), cases.drive(folder)):
        system = drafted(loaded(case.arrays, inputs=case.inputs), Hints(), "weak")[0].system
        found.append({str(term): value for term, value in system.unknowns[1].terms})
    pendulum, drive = found
    assert pendulum["sin(theta)"] == pytest.approx(64.2, rel=0.01)
    assert 1 / drive["F"] == pytest.approx(95.11, rel=0.02)
    friction = [-drive[name] / drive["F"] for name in ("q_t", "sign(q_t)")]
    assert friction == pytest.approx([203.5, 20.39], rel=0.1)


def test_a_ring_that_starts_with_a_jump_is_still_found_to_wrap(loaded):
    x, t, k = np.arange(128) / 128, np.linspace(0.02, 1, 50)[:, None], np.arange(65)
    decay = np.exp(-2e-3 * (2 * np.pi * k) ** 2 * t)
    u = np.fft.irfft(np.fft.rfft(x + 0.2 * np.sin(6 * np.pi * x)) * decay)
    records = loaded({"u": u, "x": x, "t": t.ravel()})
    system = drafted(records, Hints(), "weak")[0].system
    assert not records.periodic and system.wraps(system.axes[0]) and not system.signature.forcing
