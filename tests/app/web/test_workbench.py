"""The workbench in a browser, against a live server. The client gives the expected values."""

import json
import re
import subprocess

import h5py
import httpx
import numpy as np
import pytest
from playwright.sync_api import expect

from tests.app.web.driver import KEY, Driver, close, expected
from tests.live_server import user_environment
from tests.model_zoo import HOSTILE_MODEL, MARKUP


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
    page.goto(url)  # Not by going back, which Firefox does from memory and with no load event.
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


def test_plots_give_true_places_times_and_units(bench):
    page = bench.open("heated")
    expect(bench.caption("answer")).to_contain_text("time = 80 sT (K): Temperature")
    expect(page.locator("figure.answer .xtitle")).to_have_text("x (m)")
    nodes = page.locator("figure.answer .plot").evaluate("plot => plot.data[0].x")
    assert nodes == [0, 0.05, 0.1, 0.3, 0.6, 1]
    bench.open("remembering")
    expect(bench.caption("input")).to_contain_text("time = 1.5")
    expect(bench.caption("answer")).to_contain_text("time = 3")


def test_a_click_probes_and_quantities_have_bounds(bench, client):
    page = bench.open("volume")
    with bench.answered():
        page.mouse.click(*bench.pixels(page.locator("figure.answer"), [(0.25, 0.75)])[0])
    probe = page.locator("#quantities input").input_value()
    place = re.fullmatch(r"probe1:at\(g,x=(.*),y=(.*),z=(.*)\)", probe).groups()
    assert list(map(float, place)) == pytest.approx([0.25, 0.75, 0.4], abs=0.01)
    expect(page.locator("figure.quantity")).to_contain_text("(no bound)")

    page, model = bench.open("line-fixed", quantity="probe1:at(u,x=2)"), client.model("line-fixed")
    page.get_by_label("Quantity", exact=True).select_option("max(u)")
    bench.press("Add")
    bench.settle()
    asked = [box.input_value() for box in page.locator("#quantities input").all()]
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
    page.get_by_label("Arrays to ignore").fill("first")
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
        with h5py.File(bench.saved(row.get_by_role("button", name="Download"))) as file:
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


def test_cancelling_a_job_that_has_just_ended_keeps_its_result(bench, client, tmp_path):
    np.save(tmp_path / "late.npy", client.model("plane").example()["a"])
    job = client.submit("plane", tmp_path / "late.npy")
    job.wait()
    path = f"{bench.url}/v1/jobs/{job.id}"
    stale = httpx.get(path, headers={"Authorization": f"Bearer {KEY}"}).json() | {
        "status": "running"
    }

    def listing(route):
        return route.fulfill(json={"jobs": [stale]}) if stale else route.continue_()

    bench.page.route(re.compile(r"/v1/jobs\?"), listing)
    row = bench.open("plane").locator("#jobs li", has_text="late.npy")
    with bench.page.expect_response(re.compile(job.id)):
        row.get_by_role("button", name="Cancel").click()
    # Removing the route could leave a poll that is under way unanswered.
    stale.clear()
    expect(row.get_by_role("button", name="Download")).to_be_visible()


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


def test_a_study_varies_what_is_ticked_around_the_pages_input(bench, client):
    page = bench.open("several", seed=1, quantity="pull:drag")
    model = client.model("several")
    bench.enter("Lowest speed", 0.2)
    bench.enter("Highest speed", 0.4)
    bench.enter("Samples", 64)
    bench.press("Start the study")
    row = page.locator("#jobs li", has_text="Study: uncertainty").first
    row.get_by_label("File type").select_option("json")
    results = json.load(bench.saved(row.get_by_role("button", name="Download")))["results"]
    inputs = model.example(1) | {"speed": np.linspace(0.2, 0.4, 65)}
    drag = model.predict(inputs, fallback="none")["drag"].astype(float)
    assert results["pull"]["mean"] == pytest.approx(drag.mean(), abs=0.1 * drag.std())
    row.get_by_role("button", name="Read the report").click()
    expect(page.frame_locator("#report").locator("h1")).to_have_text("Uncertainty: several")
    bench.press("Close the report")
