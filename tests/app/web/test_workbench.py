"""The workbench in Chromium, against a live server. The client gives the expected values."""

import json
import re
import subprocess

import h5py
import numpy as np
import pytest
from playwright.sync_api import expect

from data_gen.signature import Variable
from models.bundles.bundle import Bundle
from models.training.metrics import ErrorMeasure
from tests.app.web.driver import KEY, Driver, close, expected
from tests.live_server import user_environment
from tests.model_zoo import HOSTILE_MODEL, MARKUP, SIGNATURES


def test_a_visitor_on_a_phone_gives_the_key_and_finds_the_way(browser, url):
    visitor = Driver(browser, url, viewport={"width": 360, "height": 740})
    page = visitor.page
    page.goto(url)
    visitor.enter_key("wrong")
    expect(page.get_by_text("did not accept that key")).to_be_visible()
    visitor.enter_key(KEY)
    expect(page.locator("#welcome")).to_contain_text(" predicts ")
    assert "darcy" in page.locator("#model optgroup").evaluate_all("all => all.map(g => g.label)")
    visitor.open("vortices")
    caption = visitor.caption("answer")
    for time in (2, 3, 1):
        expect(caption).to_contain_text(f"time = {time}")
    visitor.press("Pause time")
    expect(page.get_by_role("button", name="Play time")).to_be_visible()
    visitor.press("Sketch")
    expect(page.locator("figure.input")).to_be_in_viewport(ratio=0.9)
    for model in ("several", HOSTILE_MODEL):
        visitor.open(model)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

    page.get_by_role("link", name="API reference").click()
    expect(page.get_by_text("/v1/models/plane/predict").first).to_be_visible()
    page.go_back()
    visitor.press("Forget the key")
    expect(page.get_by_label("API key", exact=True)).to_be_visible()
    assert visitor.faults == []
    page.context.close()


@pytest.mark.parametrize(
    ("model", "output", "part"),
    [
        ("line", "u", np.s_[:]),
        ("scalars", "u", np.s_[:]),
        ("plane", "u", np.s_[:]),
        ("volume", "g", np.s_[:, :, 2]),
        ("several", "flux", np.s_[0]),
        ("waves", "h", np.s_[-1]),
        ("vortices", "w", np.s_[-1]),
        ("coast", "dye", np.s_[:]),
        ("heated", "T", np.s_[-1]),
        ("remembering", "h", np.s_[-1]),
    ],
)
def test_each_kind_of_signature_draws_the_servers_answer(bench, client, model, output, part):
    bench.open(model)
    close(bench.drawn("answer"), expected(client, model)[output][part])


def test_slices_components_and_numbers(bench, client):
    page = bench.open("volume")
    page.get_by_label("Slice across").select_option("x")
    page.get_by_role("slider", name="x", exact=True).press("End")
    expect(page.locator("figure.answer figcaption").first).to_contain_text("x = 1")
    close(bench.drawn("answer"), expected(client, "volume")["g"][-1])

    bench.open("several")
    page.get_by_role("slider", name="c", exact=True).press("ArrowRight")
    expect(page.locator("figure.answer figcaption").first).to_contain_text("c = 1")
    answer = expected(client, "several")
    close(bench.drawn("answer"), answer["flux"][1])
    close(float(page.locator("figure.number output").text_content()), answer["drag"])


def test_an_uncalibrated_model_promises_nothing(bench):
    page = bench.open("several", quantity="peak:max(flux)")
    expect(page.locator("#verdict")).to_contain_text("unchecked")
    expect(page.get_by_label("Tolerance")).to_be_disabled()
    expect(page.locator("#solve")).to_be_hidden()
    status, _, bound, _ = bench.scores()["several"]
    assert (status, bound) == ("unchecked", "–")


def test_plots_give_true_places_times_and_units(bench):
    page = bench.open("heated")
    expect(bench.caption("answer")).to_contain_text("time = 80 sT (K): Temperature")
    expect(page.locator("figure.answer .xtitle")).to_have_text("x (m)")
    nodes = page.locator("figure.answer .plot").evaluate("plot => plot.data[0].x")
    assert nodes == [0, 0.05, 0.1, 0.3, 0.6, 1]
    bench.open("remembering")
    expect(bench.caption("input")).to_contain_text("time = 1.5")
    expect(bench.caption("answer")).to_contain_text("time = 3")


def test_a_schedule_is_typed_drawn_and_lengthened(bench, client):
    page, model = bench.open("heated"), client.model("heated")
    box = page.get_by_label("flux (W), at each step")
    box.fill("0,5 1")
    page.keyboard.press("Tab")
    assert "0,5 is not a number" in box.evaluate("box => box.validationMessage")
    bench.type("flux (W), at each step", "0.25, 0.5\n-0.25")
    bench.type("steps", 5)
    bench.press("Sketch")
    bench.stroke(page.locator("figure.input").last, [(25, 0), (55, 0)])
    saved = bench.download()
    np.testing.assert_allclose(saved["flux"], [0.25, 0, 0, -0.25, -0.25], atol=0.02)
    close(saved["T"], model.predict({name: saved[name] for name in ("T0", "flux")})["T"])


def test_a_click_probes_and_quantities_have_bounds(bench, client):
    page = bench.open("volume")
    with bench.answered():
        page.mouse.click(*bench.pixels(page.locator("figure.answer"), [(0.25, 0.75)])[0])
    probe = page.locator("#quantities span").text_content()
    place = re.fullmatch(r"probe1:at\(g,x=(.*),y=(.*),z=(.*)\)", probe).groups()
    assert list(map(float, place)) == pytest.approx([0.25, 0.75, 0.4], abs=0.01)
    expect(page.locator("figure.quantity")).to_contain_text("(no bound)")

    page, model = bench.open("line-fixed", quantity="probe1:at(u,x=2)"), client.model("line-fixed")
    page.get_by_label("Quantity").select_option("max(u)")
    bench.press("Add")
    bench.settle()
    asked = page.locator("#quantities span").all_text_contents()
    answer = model.predict(model.example(), quantity=asked)
    shown = page.locator("figure.quantity .plot").all_text_contents()
    for name, text in zip(["probe1", "max1"], shown, strict=True):
        value, bound = map(float, text.split("±"))
        assert bound == pytest.approx(answer[f"{name}_bound"], rel=0.06)
        assert value == pytest.approx(answer[name], abs=bound / 10)
    bench.press(f"Remove {asked[0]}")
    expect(page.locator("figure.quantity")).to_have_count(1)


def test_a_link_restores_the_view(bench):
    page = bench.open("vortices", seed=2, quantity="peak:max(w)")
    bench.type("steps", 2)
    bench.type("Tolerance", 1e9)
    page.get_by_role("slider", name="time", exact=True).press("Home")
    bench.press("Sketch")
    bench.stroke(page.locator("figure.input"), [(0.5, 0.5)])
    before, link, address = bench.download(), bench.copied("Copy link"), page.url
    bench.open("line")
    bench.follow(link)
    bench.settle()
    np.testing.assert_equal(bench.download(), before)
    expect(bench.caption("answer")).to_contain_text("time = 1")

    for broken, cause in [
        (address, "does not hold the sketch"),
        (link[:-200], "cut short"),
        ("#model=nothing", "no model named nothing"),
    ]:
        bench.follow(broken)
        expect(page.get_by_role("alert")).to_contain_text(cause)
    expect(page.locator("main")).to_be_hidden()


def test_the_card_follows_a_retrained_model_and_opens_kept_versions(bench, client, zoo):
    page, old = bench.open("line-fixed"), client.model("line-fixed").card
    expect(page.locator("#model-card")).to_contain_text(f"{old['tolerance']}, unless")
    bundle = Bundle.load(zoo / "line-fixed")
    stated = bundle.manifest.calibration.replace(tolerance=0.0625, tolerance_stated=True)
    bundle.manifest = bundle.manifest.replace(calibration=stated)
    bundle.save(zoo / "line-fixed")
    for _ in range(600):
        if client.model("line-fixed").card["version"] != old["version"]:
            break
        page.wait_for_timeout(100)
    bench.press("Random")
    expect(page.locator("#verdict")).to_contain_text("tolerance of 0.0625")
    expect(page.locator("#model-card")).to_contain_text("0.0625, unless")
    page.get_by_role("link", name=old["version"]).click()
    expect(page.locator("#verdict")).to_contain_text(f"tolerance of {old['tolerance']}")


def test_query_points_are_a_grid_by_default_and_markers_when_uploaded(bench, client, tmp_path):
    page = bench.open("points")
    close(bench.drawn("answer").ravel(), expected(client, "points")["u"])
    saved = bench.download()
    close(
        client.model("points").predict({k: saved[k] for k in ("beta", "points")})["u"], saved["u"]
    )
    points = np.random.default_rng(0).uniform(size=(1, 30, 2))
    np.savez(tmp_path / "probes.npz", beta=[5.0], points=points)
    bench.upload(tmp_path / "probes.npz")
    expect(page.locator("figure.points .point")).to_have_count(30)
    close(bench.drawn("answer"), points[0, :, 1])


def test_the_prediction_follows_the_controls(bench, client):
    page, model = bench.open("line"), client.model("line")
    with bench.answered():
        bench.press("Random")
    bench.settle()
    close(bench.drawn("answer"), expected(client, "line", seed=1)["u"])
    for key in ("Home", "PageUp", "End"):
        page.get_by_role("slider", name="nu").press(key)
    bench.settle()
    inputs = model.example(1) | {"nu": model.card["ranges"]["nu"][1]}
    close(bench.drawn("answer"), model.predict(inputs)["u"])

    bench.open("waves")
    bench.type("steps", 7)
    expect(bench.caption("answer")).to_contain_text("time = 1.75")


def test_a_slider_that_is_let_go_where_it_began_gets_a_checked_answer(bench):
    page = bench.open("line")
    slider = page.get_by_role("slider", name="nu")
    slider.press("Home")
    box = slider.bounding_box()
    start, y = box["x"] + 4, box["y"] + box["height"] / 2
    page.mouse.move(start, y)
    page.mouse.down()
    page.mouse.move(start + 80, y)
    expect(page.locator("#verdict")).to_contain_text("Preview")
    expect(page.locator("#download")).to_be_disabled()
    page.mouse.move(start, y)
    page.mouse.up()
    expect(page.locator("#verdict")).to_contain_text("answered")


def test_a_curve_is_the_pointers_path_less_its_mean(bench):
    page = bench.open("line")
    pad, x = page.locator("figure.input"), 2 * np.pi * np.arange(64) / 64
    top = 0.8 * bench.drawn("input").max()
    pixel = 0.02 * np.ptp(bench.drawn("input"))
    bench.press("Sketch")
    bench.press("Clear")
    bench.settle()
    arch = [(at, top * np.sin(at / 2)) for at in np.linspace(0, x[-1], 9)]
    bench.stroke(pad, arch)
    drawn = np.interp(x, *np.transpose(arch))
    np.testing.assert_allclose(bench.download()["u0"], drawn - drawn.mean(), atol=pixel)

    # A second stroke lies on the sketch, not on what was left once its mean had gone.
    bench.stroke(pad, [(4.76, top), (1.52, top)])
    stepped = np.where((x > 1.52) & (x < 4.76), top, drawn)
    np.testing.assert_allclose(bench.download()["u0"], stepped - stepped.mean(), atol=pixel)

    before = bench.drawn("input")
    pad.click(button="right")
    page.keyboard.press("Escape")
    bench.stroke(pad, [(0.6, -top / 4)])
    page.keyboard.press("Space")
    bench.settle()
    assert bench.drawn("input")[32] == pytest.approx(before[32], abs=1e-5)
    bench.press("Undo")
    bench.press("Undo")
    bench.settle()
    np.testing.assert_array_equal(bench.drawn("input"), before)


def test_a_dot_stays_a_dot_when_the_solvers_plots_leave(bench):
    page = bench.open("plane", tolerance=1e9)
    bench.press("Sketch")
    bench.press("Clear")
    bench.press("Run the solver beside it")
    bench.settle()
    page.get_by_label("Brush size, %", exact=True).fill("0")
    pad = page.locator("figure.input")
    [(x, y)] = bench.pixels(pad, [(0.75, 0.25)])
    page.mouse.move(x, y)
    page.mouse.down()
    expect(page.locator("figure.truth")).to_have_count(0)
    page.mouse.move(x + 1, y)
    page.mouse.up()
    bench.settle()
    painted = np.argwhere(bench.download()["a"] == 12)
    assert len(painted) and np.abs(painted - [12, 4]).max() <= 1


def test_a_sketch_keeps_gaps_and_an_input_named_source_is_saved(bench, client):
    page, given = bench.open("coast"), client.model("coast").example()["source"]
    bench.press("Sketch")
    bench.press("Clear")
    bench.stroke(page.locator("figure.input"), [(0.05, 0.05), (7 / 11, 0.5)])
    saved = bench.download()
    assert saved["source"] == "surrogate"
    np.testing.assert_array_equal(np.isnan(saved["inputs.source"]), np.isnan(given))
    assert saved["inputs.source"][7, 4] == pytest.approx(np.nanmax(given), rel=0.02)
    assert abs(saved["inputs.source"][11, 0]) < 1e-6


def test_sketching_by_mouse_and_by_keyboard(bench, client):
    page = bench.open("plane")
    bench.press("Sketch")
    bench.press("Clear")
    box = page.locator("figure.input .nsewdrag").bounding_box()
    page.mouse.move(box["x"] + 0.25 * box["width"], box["y"] + 0.25 * box["height"])
    page.mouse.down()
    page.mouse.move(box["x"] + 0.5 * box["width"], box["y"] + 0.25 * box["height"], steps=2)
    page.mouse.up()
    for key in ["ArrowDown"] * 12 + ["Space"]:
        page.keyboard.press(key)
    bench.settle()
    a = bench.drawn("input")
    assert (a[4:9, 12] == 12).all() and a[8, 4] == 12 and (a[12:] == 3).all()
    close(bench.drawn("answer"), client.model("plane").predict(a)["u"])


def test_the_solver_and_another_model_stand_beside_the_prediction(bench, client):
    page, model = bench.open("plane"), client.model("plane")
    expect(page.locator("#verdict")).to_contain_text("within the tolerance")
    assert page.locator("#other option").all_text_contents()[1:] == ["plane-wide"]
    page.get_by_label("Compare with").select_option("plane-wide")
    expect(page.locator("figure.difference")).to_be_visible()
    bench.press("Run the solver beside it")
    expect(page.locator("#scores tbody tr")).to_have_count(3)

    truth = model.solve(model.example())["u"]
    close(bench.drawn("truth"), truth)
    for name, role in [("plane", "error"), ("plane-wide", "rival-error")]:
        answer = expected(client, name)
        close(bench.drawn(role), abs(answer["u"] - truth))
        _, time, *shown = bench.scores()[name]
        measure = ErrorMeasure.parse(model.card["calibration"]["measure"])
        [error] = measure.errors({"u": answer["u"][None]}, {"u": truth[None]})
        assert re.fullmatch(r"[\d.]+\sm?s", time)
        assert list(map(float, shown)) == pytest.approx([answer.error_bound, error], rel=0.01)

    bench.press("Random")
    expect(page.locator("figure.truth")).to_have_count(0)


def test_the_true_error_is_measured_as_the_bound_is(bench):
    rng = np.random.default_rng(0)
    truth = np.reshape([300, 0], (2, 1, 1)) + rng.normal(size=(1, 2, 12, 9))
    predicted = truth + 0.1 * rng.normal(size=truth.shape)
    truth[..., 0, :2] = predicted[..., 0, 1:4] = np.nan
    flux = Variable(name="flux", axes=("c", "x", "y"), gaps=True)
    signature = SIGNATURES["several"].replace(outputs=(flux,))
    measure = ErrorMeasure.fit(signature, [{"flux": truth}])
    card = {"signature": signature.model_dump(), "calibration": {"measure": measure.model_dump()}}
    error = bench.page.evaluate(
        """async ([card, shape, ...both]) => {
            const { relativeError } = await import("/static/fields.js");
            return relativeError(card, ...both.map(data => new Map([["flux", {shape, data}]])));
        }""",
        [
            json.loads(json.dumps(card)),
            [2, 12, 9],
            *(a.ravel().tolist() for a in (predicted, truth)),
        ],
    )
    assert measure.scale("flux").offset
    assert [error] == pytest.approx(measure.errors({"flux": predicted}, {"flux": truth}))


def test_a_rival_that_lacks_an_input_is_compared_at_its_own_value(bench, client):
    page = bench.open("line", compare="line-fixed")
    expect(page.get_by_label("nu", exact=True)).to_be_disabled()
    assert bench.download()["nu"] == pytest.approx(0.1)
    assert "line-fixed, for nu = 0.1 only" in bench.scores()


def test_nothing_of_the_last_request_is_shown_while_the_solver_works(bench, client):
    page, model = bench.open("line"), client.model("line")
    held = bench.hold(r"/predict$")
    page.get_by_label("nu", exact=True).fill("5")
    page.keyboard.press("Tab")
    expect(page.locator("#verdict")).to_contain_text("Not trusted; the solver is working")
    expect(page.locator("figure.answer .plot")).to_be_hidden()
    expect(page.locator("#download")).to_be_disabled()
    assert bench.scores()["line"][0] == "not trusted" and len(held) == 1
    page.locator("#cancel").click()
    expect(page.locator("#verdict")).to_contain_text("cancelled")
    page.unroute_all()
    bench.press("Ask again")
    expect(page.locator("#verdict")).to_contain_text("The solver answered")

    bench.press("Run the solver beside it")
    inputs = model.example() | {"nu": 5}
    own, truth = model.predict(inputs, fallback="none")["u"], model.predict(inputs)["u"]
    expect(page.locator("figure.error")).to_be_visible()
    close(bench.drawn("error"), abs(own - truth))
    error = np.linalg.norm(own - truth) / np.linalg.norm(truth)
    assert float(bench.scores()["line"][-1]) == pytest.approx(error, rel=0.01)


def test_a_busy_server_is_named_and_asked_again(bench):
    page = bench.open("line")
    held = bench.hold("/predict")
    with page.expect_request(re.compile("/predict")):
        bench.press("Random")
    expect(page.locator("#verdict")).to_contain_text("Predicting")
    with page.expect_request(re.compile("/predict")):
        held[0].fulfill(status=503, headers={"Retry-After": "0.1"}, json={"detail": "Full."})
    expect(page.locator("#verdict")).to_contain_text("The server is busy")
    held[1].continue_()
    expect(page.locator("#verdict")).to_contain_text("The surrogate answered")


def test_it_is_plain_who_answered_and_why(bench, client):
    page, model = bench.open("line"), client.model("line")
    verdict = page.locator("#verdict")
    bench.type("nu", 5)
    expect(verdict).to_contain_text("The solver answered, not the surrogate")
    expect(verdict).to_contain_text(str(model.predict(model.example() | {"nu": 5}).reason))
    page.get_by_label("When the bound is over it").select_option("none")
    expect(verdict).to_contain_text("Do not trust")
    page.get_by_label("When the bound is over it").select_option("refuse")
    expect(verdict).to_contain_text("Refused")
    expect(page.locator("figure.answer")).to_have_count(0)
    bench.type("nu", -1)
    expect(verdict).to_contain_text("nu: got -1")


def test_upload_and_download(bench, client, tmp_path):
    page, model = bench.open("plane", fallback="none"), client.model("plane")
    a = np.random.default_rng(0).uniform(3, 12, (3, 11, 14))
    np.save(tmp_path / "rock.npy", np.asfortranarray(a))
    bench.upload(tmp_path / "rock.npy")
    bench.type("Sample, from 0", 2)
    saved = bench.download()
    close(saved["a"], a[2])
    close(saved["u"], model.predict(a[2], fallback="none")["u"])
    assert saved["source"] == "surrogate"

    np.savez(tmp_path / "two.npz", first=a, second=a)
    page.locator("#upload-file").set_input_files(tmp_path / "two.npz")
    expect(page.get_by_role("alert")).to_contain_text("the box “Arrays to use”")
    page.get_by_label("Arrays to use").fill("second")
    bench.press("Try again")
    expect(page.locator("#origin")).to_contain_text("two.npz")
    bench.type("Sample, from 0", 2)

    (tmp_path / "notes.txt").write_text("not an array")
    page.locator("#upload-file").set_input_files(tmp_path / "notes.txt")
    expect(page.get_by_role("alert")).to_contain_text("notes.txt was not loaded")
    close(bench.drawn("input"), a[2])


def test_a_file_takes_the_numbers_that_it_lacks_from_the_sliders(bench, client, tmp_path):
    page, model = bench.open("line"), client.model("line")
    u0 = np.stack([model.example(seed)["u0"] for seed in range(3)])
    np.save(tmp_path / "bare.npy", u0)
    np.savez(tmp_path / "whole.npz", u0=u0, nu=[0.11, 0.12, 0.13])
    bench.type("nu", 0.15)
    bench.upload(tmp_path / "bare.npy")
    assert bench.download()["nu"] == pytest.approx(0.15)
    for name, nu in [("bare.npy", 0.15), ("whole.npz", [0.11, 0.12, 0.13])]:
        page.locator("#job-file").set_input_files(tmp_path / name)
        row = page.locator("#jobs li", has_text=name)
        with page.expect_download() as download:
            row.get_by_role("button", name="Download").click()
        with h5py.File(download.value.path()) as file:
            close(file["u"][:], model.predict({"u0": u0, "nu": nu})["u"])


def test_jobs_are_all_reachable_and_say_what_they_are(bench, client, tmp_path):
    page = bench.open("plane", fallback="none")
    np.save(tmp_path / "rock.npy", 30 * client.model("plane").example()["a"])
    for _ in range(10):
        client.submit("plane", tmp_path / "rock.npy", fallback="refuse")
    page.locator("#job-file").set_input_files(tmp_path / "rock.npy")
    newest = page.locator("#jobs li").first
    for text in ("rock.npy", "fallback = none", "1 not trusted", "none trusted"):
        expect(newest).to_contain_text(text)
    bench.press("Show older jobs")
    expect(page.locator("#jobs li").nth(10)).to_be_visible()
    newest.get_by_role("button", name="Remove").click()
    expect(page.locator("#jobs")).not_to_contain_text("fallback = none")


def test_names_stay_text_in_the_page_and_in_copied_code(bench, client, tmp_path, monkeypatch):
    page = bench.open(HOSTILE_MODEL)
    expect(page.locator("#description")).to_have_text(MARKUP)
    expect(page.locator("figure.input .xtitle")).to_have_text(MARKUP)
    assert page.locator("body img, body b").count() == page.locator("h1 img").count()
    monkeypatch.setenv("FIELDCAST_API_KEY", KEY)

    for edited in (False, True):
        if edited:
            bench.type(f"k{MARKUP}", 0.125)
        code = {}
        for language in ("curl", "Python"):
            bench.press(language)
            code[language] = bench.copied("Copy")
            assert KEY not in code[language]
        shell = ["bash", "-c", code["curl"]]
        environment = user_environment(FIELDCAST_API_KEY=KEY)
        printed = subprocess.check_output(shell, cwd=tmp_path, env=environment)
        close(json.loads(printed)["outputs"][f"é{MARKUP}"], bench.drawn("answer"))
        exec(code["Python"], variables := {})
        close(variables["prediction"][f"é{MARKUP}"], bench.drawn("answer"))
    assert list(tmp_path.iterdir()) == []


def test_a_lost_server_is_reported_and_the_page_recovers(bench, client):
    page = bench.open("line")
    page.route(re.compile("/v1/"), lambda route: route.abort())
    page.get_by_label("nu", exact=True).fill("0.15")
    page.keyboard.press("Tab")
    expect(page.locator("#verdict")).to_contain_text("does not answer")
    expect(page.get_by_role("button", name="Ask again")).to_be_visible()
    bench.press("Random")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    page.unroute_all()
    with bench.answered():
        bench.press("Try again")
    expect(page.get_by_role("alert")).to_be_hidden()
