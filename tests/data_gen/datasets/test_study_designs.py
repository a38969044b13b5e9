import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from data_gen.datasets.study_designs import (
    UnitPoints,
    Varied,
    design,
    parse_vary,
    read_columns,
    table_text,
)
from data_gen.errors import FieldcastError, InputError


@pytest.mark.parametrize(
    ("rule", "law"),
    [
        ("-2:5e0", stats.uniform(-2, 7)),
        ("loguniform(1e-3, 10)", stats.loguniform(1e-3, 10)),
        ("Normal(300,4)", stats.norm(300, 4)),
        ("normal(0,2,-1,6)", stats.truncnorm(-0.5, 3, 0, 2)),
        ("normal(0,1,9,10)", stats.truncnorm(9, 10)),
        ("lognormal(5,0.3)", stats.lognorm(0.3, scale=5)),
        ("triangular(1,2,5)", stats.triang(0.25, 1, 4)),
        ("weibull(2,8)", stats.weibull_min(2, scale=8)),
        ("choice(3,1,2)", stats.randint(1, 4)),
    ],
)
def test_each_law_has_scipys_quantiles(rule, law):
    varied, shares = Varied.parse(f"k = {rule}"), np.linspace(0.001, 0.999, 50)
    np.testing.assert_allclose(varied.values(shares), law.ppf(shares), rtol=1e-8)
    assert np.isfinite(varied.values(np.array([0.0, 1.0]))).all()
    assert Varied.parse(f"k={varied.rule}") == varied


@pytest.mark.parametrize(
    "text",
    ["=1:2", "k=2:1", "k=1:1", "k=1:2:3", "k=0,5:1,5", "k=1:inf", "k=normal(1)", "k=gauss(0,1)"],
)
def test_a_rule_that_makes_no_sense_is_refused(text):
    with pytest.raises(InputError, match="--vary"):
        Varied.parse(text)


@given(st.text("k=:(),[]-.e019 normal", max_size=20))
def test_any_text_is_parsed_or_refused(text):
    try:
        varied = Varied.parse(text)
    except InputError:
        return
    assert varied.name in text


def test_a_design_depends_on_neither_its_length_nor_the_order_of_the_flags():
    texts = ["b=0:1", "a=normal(0,1)", "c=7", "v[0]=0:1", "v[1]=2:3"]
    short, long = design(parse_vary(texts), 5, 3), design(parse_vary(texts[::-1]), 100, 3)
    for name in "abcv":
        np.testing.assert_array_equal(short[name], long[name][:5])
    assert (long["c"] == 7).all()
    np.testing.assert_allclose(long["v"].mean(0), [0.5, 2.5], atol=0.01)
    assert (design(parse_vary(texts), 5, 4)["a"] != short["a"]).all()
    np.testing.assert_array_equal(UnitPoints(2, 0, 7).take(3), UnitPoints(2, 0).take(10)[7:])


def test_a_table_reads_back_exactly(tmp_path):
    arrays = design(parse_vary(["a=1e-9:1e-8", "v[0]=0:1", "v[1]=2:3"]), 6)
    (tmp_path / "runs.csv").write_text(table_text(arrays, [f"r{i}" for i in range(6)]))
    columns, _ = read_columns(tmp_path / "runs.csv")
    assert columns.keys() == arrays.keys()
    for name in arrays:
        np.testing.assert_allclose(columns[name], arrays[name], rtol=1e-14)


@pytest.mark.parametrize(
    ("text", "cause"), [("1.5,2\n3,4.5\n", "no header"), ("a,v.1\n1.5,2\n", "some of its entries")]
)
def test_a_table_that_lacks_names_is_refused(tmp_path, text, cause):
    (tmp_path / "runs.csv").write_text(text)
    with pytest.raises(FieldcastError, match=cause):
        read_columns(tmp_path / "runs.csv")
