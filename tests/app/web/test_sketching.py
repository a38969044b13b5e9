"""Sketches, against the path that the pointer took."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.app.web.driver import close


def test_a_schedule_is_typed_drawn_and_lengthened(bench, client):
    page, model = bench.open("heated"), client.model("heated")
    box = page.get_by_label("flux (W), at each step")
    bench.enter("flux (W), at each step", "0,5 1")
    assert "0,5 is not a number" in box.evaluate("box => box.validationMessage")
    bench.type("flux (W), at each step", "0.25, 0.5\n-0.25")
    bench.type("steps", 5)
    bench.press("Sketch")
    bench.stroke(page.locator("figure.input").last, [(25, 0), (55, 0)])
    saved = bench.download()
    np.testing.assert_allclose(saved["flux"], [0.25, 0, 0, -0.25, -0.25], atol=0.02)
    close(saved["T"], model.predict({name: saved[name] for name in ("T0", "flux")})["T"])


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
    bench.enter("Brush size, %", 0)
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
