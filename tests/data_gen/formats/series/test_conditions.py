"""What holds for a whole log is a control if the logs differ in it, and else is held to."""

import json

import numpy as np
import pandas as pd
import pytest

from data_gen.errors import FieldcastError, InputError
from tests.data_gen.formats.series.tables import (
    SENSORS,
    for_model,
    for_training,
    log,
    network,
    saved,
)

WAYS = ("column", "comment", "arrays", "own file", "subfolder", "table", "listed")


def rig(folder, way, ambients, fluid="oil"):
    folder.mkdir()
    stated = {f"run{n}": {"ambient": x, "fluid": fluid} for n, x in enumerate(ambients, 1)}
    for place, (name, own) in enumerate(stated.items()):
        table, path = log() + place, folder / f"{name}.csv"
        own = own | {"seed": place, "duration": 240 + place} | {"T": 290 + place}
        if way == "column":
            saved(table.assign(**stated[name]), path)
        elif way == "comment":
            path.write_text("".join(f"# {n} = {x}\n" for n, x in own.items()) + table.to_csv())
        elif way == "arrays":
            time, power, T = table.reset_index().to_numpy().T
            np.savez(folder / name, **own | {"time": time, "power": power, "T": T})
        elif way == "subfolder":
            (folder / name).mkdir()
            saved(table, folder / name / "log.csv")
            (folder / name / "params.json").write_text(json.dumps(own))
        else:
            saved(table, path)
            if way == "own file":
                (folder / f"{name}.json").write_text(json.dumps(own))
    if way == "table":
        pd.DataFrame(stated).T.rename_axis("run")[::-1].to_csv(folder / "params.csv")
    if way == "listed":
        (folder / "runs.json").write_text(json.dumps(stated))
    return folder


def trained_on(folder):
    return for_training(folder, outputs=("T",), horizon=None)


def plan(folder, **columns):
    return saved(pd.DataFrame({"power [W]": [5, 6, 7], **columns}), folder / "plan.csv")


@pytest.mark.parametrize("way", WAYS)
def test_what_differs_between_logs_is_a_control(way, tmp_path):
    trained = trained_on(rig(tmp_path / "a", way, [280, 300, 290]))
    assert trained.signature.forcing == ("power", "ambient", "dt")
    assert [{*x.values["ambient"]} for x in trained.records] == [{280}, {300}, {290}]
    later = for_model(trained, rig(tmp_path / "b", way, [285, 295]), steps=3)
    assert later.read(0, 2)["ambient"].tolist() == [[285] * 3, [295] * 3]
    # No result may be written over any of these.
    assert {*later.files} == {x for x in (tmp_path / "b").rglob("*") if x.is_file()}


@pytest.mark.parametrize("way", WAYS)
def test_what_never_changed_is_held_to(way, tmp_path):
    trained = trained_on(rig(tmp_path / "a", way, [280] * 3))
    assert trained.signature.forcing == ("power", "dt")
    assert {"constant ambient = 280", "constant fluid = oil"} <= {*trained.describe()}
    assert len(for_model(trained, rig(tmp_path / "b", way, [280] * 2, "Oil"))) == 2
    with pytest.raises(InputError, match=r"ambient: got 300; expected 280.*--ignore ambient"):
        for_model(trained, hotter := rig(tmp_path / "c", way, [280, 300]))
    assert len(for_model(trained, hotter, ignore=("ambient",))) == 2
    with pytest.raises(InputError, match=r"fluid: got 'water' in .*expected oil"):
        for_model(trained, rig(tmp_path / "d", way, [280] * 2, "water"))


def test_a_schedule_may_not_move_what_never_moved(tmp_path):
    history = saved(log().assign(**{"gap [mm]": 2.0}), tmp_path / "rig.csv")
    trained = for_training(history, inputs=("power",), outputs=("T",))
    for same in ({}, {"gap [m]": [0.002, None, 0.002]}):
        assert len(for_model(trained, [history, plan(tmp_path, **same)])) == 1
    with pytest.raises(InputError, match="gap: got 3; expected 2,"):
        for_model(trained, [history, plan(tmp_path, **{"gap [mm]": [2, 2, 3]})])


def test_a_schedule_goes_on_with_what_is_stated_for_its_history(tmp_path):
    trained = trained_on(rig(tmp_path / "a", "comment", [280, 300, 290]))
    for columns, expected in (({}, 300), ({"ambient": 285}, 285)):
        data = for_model(trained, [tmp_path / "a/run2.csv", plan(tmp_path, **columns)])
        assert data.read(0, 1)["ambient"].tolist() == [[expected] * 3]


def test_logs_of_different_words_are_refused(tmp_path):
    folders = [rig(tmp_path / fluid, "own file", [280] * 2, fluid) for fluid in ("oil", "water")]
    with pytest.raises(InputError, match="fluid: got words that change"):
        trained_on(folders)


@pytest.mark.parametrize("way", WAYS)
def test_it_may_be_named_as_a_control(way, tmp_path):
    trained = for_training(
        rig(tmp_path / "a", way, [280, 300]), inputs=("ambient",), outputs=("T",)
    )
    assert [{*x.values["ambient"]} for x in trained.records] == [{280}, {300}]


@pytest.mark.parametrize("flags", [{"horizon": None}, {"inputs": ("wind",)}])
def test_a_table_of_stations_still_places_them(flags, tmp_path):
    for name, readings in network().items():
        saved(readings.to_frame("T").assign(wind=readings % 3), tmp_path / f"{name}.csv")
    places = pd.DataFrame({"station": SENSORS, "x": [0, 1, 5], "y": [2, 0, 1]})
    saved(places, tmp_path / "stations.csv")
    trained = for_training(tmp_path, outputs=("T",), **flags)
    assert trained.signature.axis("sensor").links and not trained.signature.stepping


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("run,ambient\nrun1,280\nrun2,\nrun3,290", "ambient: got no value for run2"),
        ("run,ambient\nrun2,280\nrun3,290", "ambient: got no value for run1"),
        ("run,ambient\nrun1,280\nrun2,ca. 300\nrun3,290", "line 3.*ca. 300"),
        ("ambient,run\n280.5,run1\n300,run2\n290,run3", "its first column, 'ambient', names none"),
    ],
)
def test_a_faulty_table_of_the_logs_is_refused(text, message, tmp_path):
    (rig(tmp_path / "a", "table", [0] * 3) / "params.csv").write_text(text)
    with pytest.raises(FieldcastError, match=message):
        trained_on(tmp_path / "a")


def test_a_control_that_one_log_lacks_is_not_dropped(tmp_path):
    saved(log(), tmp_path / "a.csv")
    saved(log().assign(fan=np.arange(120) % 4), tmp_path / "b.csv")
    with pytest.raises(InputError, match=r"fan: got no value for a;.*--ignore fan"):
        trained_on(tmp_path)


def test_a_table_that_is_not_understood_is_named(tmp_path):
    (rig(tmp_path / "a", "column", [0] * 3) / "parts.csv").write_text("mass,area\n1,2\n3,4\n5,6")
    assert "not used parts.csv" in trained_on(tmp_path / "a").describe()
