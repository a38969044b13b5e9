"""A log's table becomes windows to train on, or a history and a schedule to simulate."""

import numpy as np
import pandas as pd
import pytest

from data_gen.datasets.splits import split_by_time
from data_gen.errors import FieldcastError
from data_gen.formats import Layout, open_dataset
from tests.data_gen.formats.series.tables import for_model, for_training, log, network, saved

ROLES = {"inputs": ("power",), "outputs": ("T",)}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return for_training(saved(log(), tmp_path_factory.mktemp("trained") / "a.csv"), **ROLES)


def test_a_timed_table_is_a_log_unless_its_rows_are_separate_runs(tmp_path):
    table = log()
    assert open_dataset(saved(table, tmp_path / "a.csv"), Layout(**ROLES)).signature.stepping
    table["T [K]"] = np.random.default_rng(0).permutation(table["T [K]"])
    with open_dataset(saved(table, tmp_path / "a.csv"), Layout(**ROLES)) as data:
        assert not data.signature.is_series


@pytest.mark.parametrize(("geometry", "flags"), [("log", ROLES), ("sensors", {})])
def test_an_architecture_alone_does_not_make_a_series_of_separate_runs(tmp_path, geometry, flags):
    table, layout = log(400).reset_index(drop=True), Layout(geometry=geometry, **flags)
    assert open_dataset(saved(table, tmp_path / "a.csv"), layout).signature.geometry == geometry
    path = saved(table.sample(frac=1, random_state=0), tmp_path / "a.csv")
    with pytest.raises(FieldcastError, match=r"unrelated to the last.*--arch auto.*--history"):
        open_dataset(path, layout)
    assert open_dataset(path, layout.replace(history=4)).signature.geometry == geometry


@pytest.mark.parametrize("ovens", [[300, 320, 340], [300.5, 320.5, 340.5]])
def test_a_sweep_over_a_time_and_another_number_is_no_log(tmp_path, ovens):
    table = pd.MultiIndex.from_product([ovens, range(50)], names=["oven", "time"]).to_frame(False)
    path = saved(table.assign(cure=table["oven"] * table["time"]), tmp_path / "a.csv")
    with open_dataset(path, Layout(inputs=("oven",), outputs=("cure",))) as data:
        assert not data.signature.is_series


def test_the_other_columns_are_controls_unless_a_forecast_is_asked_for(tmp_path):
    path = saved(log().assign(row=range(120), supply=230, note="ok"), tmp_path / "a.csv")
    assert open_dataset(path, Layout(outputs=("T",))).signature.forcing == ("power", "dt")
    assert for_training(path, outputs=("T",)).signature.forcing == ("dt",)


def test_a_folder_of_timed_tables_stays_apart_as_logs(tmp_path):
    for number in range(2):
        saved(log() + number, tmp_path / f"run{number}.csv")
    data = for_training(tmp_path, **ROLES)
    assert [record.values["T"][0] for record in data.records] == [300, 301]


def test_logs_of_one_day_from_several_rigs_are_logs(tmp_path):
    for number in range(2):
        saved((log() + number).set_axis(network().index), tmp_path / f"rig{number}.csv")
    assert open_dataset(tmp_path, Layout(history=4, **ROLES)).signature.geometry == "log"


def test_uneven_times_become_the_lengths_of_steps(tmp_path):
    table = log().drop([10.0, 12.0])
    window = for_training(saved(table, tmp_path / "a.csv"), **ROLES).read(0, 1)
    assert window["dt"].tolist() == [[2, 6]]
    assert window["T"].tolist() == [[301, 301.75]]


def test_an_empty_control_is_held_and_an_empty_output_is_a_gap(tmp_path):
    table = log()
    table.iloc[7] = np.nan
    [record] = for_training(saved(table, tmp_path / "a.csv"), **ROLES).records
    assert record.values["power"][6:9].tolist() == [0, 0, 10]
    assert np.isnan(record.values["T"]).nonzero()[0].tolist() == [7]


def test_no_window_spans_a_pause(tmp_path):
    table = log()
    table.index = table.index + 3600 * (table.index >= 100)
    data = for_training(saved(table, tmp_path / "a.csv"), **ROLES)
    assert np.ptp(data.read(0, len(data))["t_history"], axis=1).max() == 6
    assert data.read(0, len(data))["dt"].max() == 2


@pytest.mark.parametrize("form", ["one file", "two files", "no times", "minutes"])
def test_a_history_and_a_schedule_make_one_request(tmp_path, trained, form):
    table = log(30)
    past, plan = table.iloc[:20], table.iloc[20:][["power [W]"]]
    if form == "minutes":
        past, plan = (x.set_axis((x.index / 60).rename("time [min]")) for x in (past, plan))
    plan = plan.reset_index(drop=True) if form == "no times" else plan
    parts = [pd.concat([past, plan])] if form == "one file" else [plan, past]
    paths = [saved(part, tmp_path / f"{number}.csv") for number, part in enumerate(parts)]
    request = for_model(trained, paths).read(0, 1)
    np.testing.assert_array_equal(request["T_history"][0], table["T [K]"].iloc[16:20])
    np.testing.assert_array_equal(request["power"][0], table["power [W]"].iloc[20:])
    np.testing.assert_allclose(request["dt"], 2, rtol=1e-6)


def test_each_of_several_schedules_goes_on_from_the_history(tmp_path, trained):
    plans = [pd.DataFrame({"power": [level] * 3}) for level in (10, 20)]
    paths = [saved(table, tmp_path / f"{n}.csv") for n, table in enumerate([log(20), *plans])]
    requests = for_model(trained, paths).read(0, 2)
    assert requests["power"].tolist() == [[10] * 3, [20] * 3]
    assert requests["dt"].tolist() == [[2] * 3] * 2


def test_a_history_alone_asks_for_a_schedule(tmp_path, trained):
    with pytest.raises(FieldcastError, match="Add rows that hold the controls to come"):
        for_model(trained, saved(log(4), tmp_path / "a.csv"))


def test_evaluation_leaves_out_the_rows_that_training_met(tmp_path, trained):
    data = for_model(trained, saved(log(150), tmp_path / "a.csv"), with_outputs=True)
    np.testing.assert_array_equal(data.read(0, 1)["T"][0], log(150)["T [K]"].iloc[120:])
    same = for_model(trained, saved(log(), tmp_path / "a.csv"), with_outputs=True)
    assert same.provenance["trained_on"] and not data.provenance["trained_on"]


@pytest.mark.parametrize(("table", "roles", "name"), [(log, ROLES, "T"), (network, {}, "v")])
def test_training_holds_nothing_that_is_predicted_later(tmp_path, table, roles, name):
    parts = split_by_time(for_training(saved(table(), tmp_path / "a.csv"), **roles))
    met = np.concatenate([record.values[name] for record in parts.training.records])
    assert len(met) == 90
    for later in (parts.validation, parts.calibration):
        assert not np.isin(later.read(0, len(later))[name], met).any()
