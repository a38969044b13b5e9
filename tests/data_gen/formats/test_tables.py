import numpy as np
import pytest
from numpy.testing import assert_array_equal

from data_gen.errors import FormatError
from data_gen.formats import Layout, open_dataset
from data_gen.formats.readers.tables import read_table


@pytest.fixture
def table(tmp_path):
    def read(text):
        (tmp_path / "params.csv").write_bytes(text.encode())
        return read_table(tmp_path / "params.csv")

    return read


@pytest.mark.parametrize(
    "text",
    [
        "run,radius [mm],wall,inflow\n007,1.5,steel,\n1e3,2,oak,4\nNA,n/a,oak,5\n",
        "Sweep of May\nrun;radius (mm);wall;inflow;\n007;1,5;steel;;\n1e3;2;oak;4;\nNA;;oak;5;\n",
        ",run,radius,wall,inflow\n,,mm,,\n0,007,1.5,steel,\n1,1e3,2,oak,4\n2,NA,NaN,oak,5\n",
        "# run radius[mm] wall inflow\n007 1.5 steel nan\n1e3 2 oak 4\nNA nan oak 5\n",
    ],
)
def test_names_stay_text_and_empty_cells_are_nan(text, table):
    found = table(text)
    assert (found.key, found.names) == ("run", ("007", "1e3", "NA"))
    assert_array_equal(found.numbers["radius"], [1.5, 2, np.nan])
    assert_array_equal(found.numbers["inflow"], [np.nan, 4, 5])
    assert found.units == {"radius": "mm", "inflow": ""}
    assert found.text == {"wall": ("steel", "oak", "oak")}


def test_a_first_run_with_no_numbers_keeps_its_row(table):
    found = table("run,a,b\nbase,,\nrun_1,1,2\n")
    assert (found.names, found.lines) == (("base", "run_1"), (2, 3))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("run_1,1.5,2\nrun_2,3,4\n", "No header"),
        ("run,a\nr1,failed\nr2,1\nr3,2\n", "line 2, column 2: got 'failed'"),
        ("run,,a\nr1,1,2\n", "column 2: holds numbers, but has no name"),
        ("run,a,a\nr1,1,2\n", "a: two columns"),
    ],
)
def test_faults_name_the_file_and_the_place(text, cause, table):
    with pytest.raises(FormatError, match=f"^params.csv: {cause}"):
        table(text)


def test_a_table_with_outputs_alone_is_told_which_columns_may_be_inputs(tmp_path):
    rows = [f"{run},{1000 + 70 * run},{25 - run % 7},{run % 5}" for run in range(20)]
    (tmp_path / "runs.csv").write_text("\n".join(["run,speed [rpm],mass [kg],orbit [um]", *rows]))
    with pytest.raises(FormatError, match="Give --inputs speed,mass to use"):
        open_dataset(tmp_path / "runs.csv", Layout(outputs=("orbit",)))
