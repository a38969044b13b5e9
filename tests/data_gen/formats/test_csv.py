import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

from data_gen.equations import EQUATIONS
from data_gen.errors import FieldcastError, FormatError
from data_gen.formats.readers import csv_rows, text_lines
from data_gen.formats.readers.csv_files import read_csv
from data_gen.formats.readers.storage import Opened, reading

TABLE = {"beta": [1.5, -3.0], "nu": [1200.5, 0.001]}


@pytest.fixture(scope="module")
def parse(tmp_path_factory):
    path = tmp_path_factory.mktemp("csv") / "data"

    def read(text):
        path.write_bytes(text.encode())
        with Opened(path) as opened, reading("file"):
            return {name: a.whole().tolist() for name, a in read_csv(opened).arrays.items()}

    return read


@pytest.mark.parametrize(
    "text",
    [
        "beta,nu\n1.5,1200.5\n-3,0.001",
        '\ufeff"beta", "nu",\r\n1.5, "1,200.5",\r\n\r\n−3,1D-3,\r\n,,\r\n',
        "sep=;\nRuns of May\n\nbeta;nu\n1,5;1.200,5\n-3;0,001\n",
        "beta [m/s]\tnu (m²/s)\n1.5\t1200.5\n-3\t1e-3\n",
        "beta,nu\n(m/s),-\n1.5,1200.5\nbeta,nu\n-3,0.001\n",
        "# made by a script\n# beta nu\n  1.5   1200.5\n -3.0   0.001\n",
        "beta,nu\nm/s,Pa s\n1.5,1200.5\n-3,0.001\n",
        "beta [m/s] nu [Pa]\n1.5 1200.5\n-3 0.001\n",
        'beta,note,nu\n1.5,"two\nlines, one cell",1200.5\n-3,5" pipe,0.001\n',
        ",case,beta,nu\n0,first,1.5,1200.5\n1,second,-3,0.001\n",
    ],
)
def test_a_table_as_people_save_it(text, parse):
    assert parse(text) == TABLE


ODD_LINES = [
    "a|b",
    "# note",
    "1|2|3",
    "1",
    "1|",
    "1_0|2",
    "0x1|2",
    '"3"|−4',
    "1D2|inf",
    "2|1,5",
    '"5\n"|6',
]


@given(
    lines=st.lists(st.sampled_from(["0.25|-1e3", " 7 |8", *ODD_LINES]), max_size=5),
    delimiter=st.sampled_from(",;\t "),
    block=st.sampled_from([1, 12, 1000]),
)
def test_blocks_of_plain_lines_read_as_they_do_cell_by_cell(parse, lines, delimiter, block):
    text = "\n".join(["a|b", "1.5|2", *lines, *["3.5|4"] * 9]).replace("|", delimiter)

    def outcome(*replaced):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(csv_rows, "_HEAD_LINES", 4)
            patch.setattr(*replaced)
            try:
                return repr(parse(text))
            except FormatError:
                return "refused"

    by_cells = outcome(csv_rows.DecimalMarks, "settled", lambda *_: None)
    assert outcome(text_lines, "_BLOCK_CHARACTERS", block) == by_cells


@pytest.mark.parametrize(
    "text",
    [
        "1,2,3.5\n4,5,6\n",
        "0,1,2\n1,2,3.5\n4,5,6\n",
        ",0,1,2\n0,1,2,3.5\n1,4,5,6\n",
        "1;2;3,5\n4;5;6",
        "1,2,3.5,\n4,5,6,\n",
        ",1,2,3\nfirst,1,2,3.5\nsecond,4,5,6\n",
    ],
)
def test_a_grid_as_people_save_it(text, parse):
    assert parse(text) == {"array": [[1, 2, 3.5], [4, 5, 6]]}


@pytest.mark.parametrize(
    "text", ["u\n(m/s)\n1\n2\n3\n", "# u\n1\n2\n3\n\n", "u\n\n1\n\n2\n\n3", 'May\n""\nu\n1\n2\n3']
)
def test_a_column_as_people_save_it(text, parse):
    assert parse(text) == {"u": [1, 2, 3]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b\nfailed,1\n2,3\n", "line 2, column 1: got 'failed'"),
        ("a,b\n2 mm,1\n3 mm,3\n", "Give units in the header"),
        ("a,b\n#DIV/0!,1\n2,3\n", "line 2, column 1"),
        ("#REF!,1\n2,3\n", "line 1, column 1"),
        ("a,b\n1\n2,3\n", "line 2: got 1 values; expected 2"),
        ("1.5,2\n,3\n", "line 2, column 1: got an empty cell; .* Write NaN"),
        ('""\n1.5\n2.5\n', "line 1, column 1: got an empty cell"),
        ("1,5\n2,25\n3,5\n", "one number with a decimal comma, or two"),
        ("0,1,2\n3,4,5\n", "may number the columns"),
        ('a,b\n1,"open\n2,3\n', "line 2: a quote is not closed"),
        ("t,u\n2024-01-01,1\nnoon,2\n", "line 3, column 1: got 'noon'; expected a date"),
        ("u\nabout 1.5\n2\n", "line 2, column 1"),
        ("u\n1\n2\n\n4\n", "line 4: is blank"),
        ("1,2,3\n4,5\n", "line 2: got 2 values"),
        ("a;b\n1.200;2\n", "1.200 may be a decimal or have a thousands separator"),
        ('a,b\n"1,200",2.5\n', "1,200 may be"),
        ("time,u\n01/02/2024,1\n", "got '01/02/2024'; expected a date like"),
        ("run,a\nr1,1\nr2,2\nTotal,3\n", "line 4: Total looks like a summary"),
        ("x,y,u\n0,0,1\n0,1,2\n1,0,3\n,1,4\n", "row 4 of the data: needs a number for x and y"),
        ("a,a\n1,2\n", "two columns"),
        ("a,b\n", "No rows of numbers"),
    ],
)
def test_damage_and_doubt_are_named(text, cause, parse):
    with pytest.raises(FormatError, match=cause):
        parse(text)


@given(
    arrays(float, st.tuples(st.integers(1, 5), st.integers(1, 5)), elements=st.floats(-1e30, 1e30)),
    st.sampled_from(",; \t"),
)
def test_what_numpy_saves_is_read_back(parse, grid, delimiter):
    text = io.StringIO()
    np.savetxt(text, grid, delimiter=delimiter)
    assert parse(text.getvalue()) == {"array": grid.tolist()}


@given(st.text('0123.,;"#-e xy\n\t', max_size=30))
def test_any_text_is_read_or_refused(parse, text):
    try:
        assert all(np.size(values) for values in parse(text).values())
    except FieldcastError as error:
        assert "damaged" not in str(error)


@pytest.mark.parametrize(
    ("equation", "text", "expected"),
    [
        ("darcy", "1,2,3\n4,5,6\n", {"a": [[[1, 2, 3], [4, 5, 6]]]}),
        ("darcy", "y,x,k\n0,0,1\n0,1,2\n1,0,3\n1,1,4\n", {"a": [[[1, 3], [2, 4]]]}),
        ("burgers", "1\n2\n4\n", {"u0": [[1, 2, 4]]}),
        ("burgers", "x,velocity\n0,1\n2.094,2\n4.189,4\n", {"u0": [[1, 2, 4]]}),
        ("burgers", "1,2,4\n5,6,7\n", {"u0": [[1, 2, 4], [5, 6, 7]]}),
        ("cdr", "rho,beta,nu\n1,2,3\n4,5,6\n", {"beta": [2, 5], "nu": [3, 6], "rho": [1, 4]}),
    ],
)
def test_a_csv_is_one_field_or_a_table_of_parameters(equation, text, expected, tmp_path, load):
    (tmp_path / "in.csv").write_text(text)
    equation = EQUATIONS[equation]()
    _, found = load(tmp_path / "in.csv", equation.signature, False, equation=equation)
    for name, values in expected.items():
        assert_array_equal(found[name], values)
