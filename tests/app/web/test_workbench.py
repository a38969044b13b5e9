"""The workbench in Chromium, against a live server. The client gives the expected values."""

import json
import re
import subprocess

import h5py
import numpy as np
import pytest
from fieldcast_client import Client
from playwright.sync_api import expect

from tests.app.web.driver import KEY, Driver
from tests.live_server import user_environment
from tests.model_zoo import HOSTILE_MODEL, MARKUP


@pytest.fixture(scope="module")
def client(url):
    with Client(url, KEY) as client:
        yield client


def expected(client, name, seed=0):
    model = client.model(name)
    return model.predict(model.example(seed))


def close(actual, desired):
    np.testing.assert_allclose(actual, desired, rtol=1e-4, atol=1e-6)


def test_a_visitor_on_a_phone_gives_the_key_and_sees_a_flow_evolve(browser, url):
    visitor = Driver(browser, url, viewport={"width": 360, "height": 740})
    page = visitor.page
    page.goto(url)
    visitor.enter_key("wrong")
    expect(page.get_by_text("did not accept that key")).to_be_visible()
    visitor.enter_key(KEY)
    expect(page.get_by_label("Model", exact=True)).to_have_value("vortices")
    caption = page.locator("figure.answer figcaption").first
    for time in (2, 3, 1):
        expect(caption).to_contain_text(f"time = {time}")
    visitor.press("Pause time")
    expect(page.get_by_role("button", name="Play time")).to_be_visible()
    for model in ("several", HOSTILE_MODEL):
        visitor.open(model)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

    page.get_by_role("link", name="API reference").click()
    expect(page.get_by_text("/v1/models/plane/predict").first).to_be_visible()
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
    expect(page.locator("#verdict")).to_contain_text("no error bound")


def test_query_points_are_a_grid_by_default_and_markers_when_uploaded(bench, client, tmp_path):
    page = bench.open("points")
    close(bench.drawn("answer").ravel(), expected(client, "points")["u"])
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
    assert bench.captions()[-1].endswith("time = 1.75")


def test_sketching_by_mouse_and_by_keyboard(bench, client):
    page = bench.open("plane")
    bench.press("Sketch")
    bench.press("Clear")
    box = page.locator("figure.input .nsewdrag").bounding_box()
    page.mouse.move(box["x"] + 0.25 * box["width"], box["y"] + 0.25 * box["height"])
    page.mouse.down()
    page.mouse.move(box["x"] + 0.5 * box["width"], box["y"] + 0.25 * box["height"], steps=2)
    page.mouse.up()
    page.locator("figure.input").focus()
    for key in ["ArrowDown"] * 6 + ["Space"]:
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
    for row, (name, role) in enumerate([("plane", "error"), ("plane-wide", "rival-error")]):
        answer = expected(client, name)
        close(bench.drawn(role), abs(answer["u"] - truth))
        _, time, *shown = (
            page.locator("#scores tbody tr").nth(row).locator("td").all_text_contents()
        )
        error = np.linalg.norm(answer["u"] - truth) / np.linalg.norm(truth)
        assert re.fullmatch(r"[\d.]+\sm?s", time)
        shares = [float(text.rstrip("%").replace(",", "")) / 100 for text in shown]
        assert shares == pytest.approx([answer.error_bound, error], rel=0.05)

    bench.press("Random")
    expect(page.locator("figure.truth")).to_have_count(0)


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
    page, model = bench.open("plane"), client.model("plane")
    a = np.random.default_rng(0).uniform(3, 12, (3, 11, 14))
    np.save(tmp_path / "rock.npy", np.asfortranarray(a))
    bench.upload(tmp_path / "rock.npy")
    bench.type("Sample, from 0", 2)
    with page.expect_download() as download:
        bench.press("Download .npz")
    with np.load(download.value.path()) as saved:
        close(saved["a"], a[2])
        close(saved["u"], model.predict(a[2])["u"])
        assert saved["source"] == model.predict(a[2]).source

    (tmp_path / "notes.txt").write_text("not an array")
    page.locator("#upload-file").set_input_files(tmp_path / "notes.txt")
    expect(page.get_by_role("alert")).to_contain_text("notes.txt was not loaded")
    close(bench.drawn("input"), a[2])


def test_a_job_runs_and_is_downloaded(bench, client, tmp_path):
    page, model = bench.open("plane"), client.model("plane")
    a = np.stack([model.example(seed)["a"] for seed in range(3)])
    np.save(tmp_path / "rock.npy", a)
    page.locator("#job-file").set_input_files(tmp_path / "rock.npy")
    with page.expect_download() as download:
        bench.press("Download")
    expect(page.locator("#jobs")).to_contain_text("3 of 3 samples")
    with h5py.File(download.value.path()) as file:
        close(file["u"][:], model.predict(a)["u"])
    bench.press("Remove")
    expect(page.locator("#jobs li")).to_have_count(0)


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
            page.locator("#copy").click()
            code[language] = page.evaluate("navigator.clipboard.readText()")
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
    page.context.set_offline(True)
    bench.press("Random")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    page.context.set_offline(False)
    with bench.answered():
        bench.press("Try again")
    expect(page.get_by_role("alert")).to_be_hidden()
