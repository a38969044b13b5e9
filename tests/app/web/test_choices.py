"""A choice in the workbench is a list of its words."""

import numpy as np
from playwright.sync_api import expect

from tests.models.workflows.test_commands import run as command

STIFFNESS = {"<b>oak": 1.0, "nullarbor": 2.0, "steel": 20.0}


def test_the_list_changes_the_answer_and_the_code_names_the_word(bench, zoo, served, tmp_path):
    wood, load = np.tile(list(STIFFNESS), 12), np.random.default_rng(0).uniform(1, 2, 36)
    x = np.linspace(0, 1, 12)
    sag = np.outer(load / [STIFFNESS[each] for each in wood], x**2)
    np.savez(tmp_path / "beams.npz", wood=wood, load=load, sag=sag, x=x)
    flags = ["--inputs", "wood,load", "--outputs", "sag", "--arch", "pod"]
    command("train", tmp_path / "beams.npz", *flags, "-o", zoo / "beam")
    served("beam")
    page = bench.open("beam", **{"set.wood": 2, "set.load": 1.5})
    words = page.get_by_role("combobox", name="wood")
    expect(words.locator("option")).to_have_text(list(STIFFNESS))
    expect(words).to_have_value("steel")
    with bench.answered():
        words.select_option("nullarbor")
    bench.settle()
    np.testing.assert_allclose(bench.download()["sag"], 0.75 * x**2, atol=0.01)
    for button, code in (("Python", 'inputs["wood"] = '), ("curl", '"wood": ')):
        bench.press(button)
        assert f'{code}"nullarbor"' in bench.copied("Copy")
    bench.enter("Samples", 64)
    bench.press("Start the study")
    expect(page.locator("#study-note")).to_have_text("It is listed with the jobs.")
    page.get_by_label("Vary wood").uncheck()
    with page.expect_response(lambda response: "/studies" in response.url) as sent:
        bench.press("Start the study")
    assert sent.value.status == 202 and sent.value.request.post_data_json["base"] == {
        "wood": "nullarbor"
    }
