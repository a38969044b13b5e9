import pytest

from data_gen.formats.readers.csv_cells import name_and_units
from data_gen.units import conversion


@pytest.mark.parametrize(
    ("given", "wanted", "factor"),
    [
        ("W/(m²·K)", "W m-2 K-1", 1),
        ("kW/(m**2 * K)", "W/m2/K", 1e3),
        ("W/(mm K)", "W/(m.K)", 1e3),
        ("N", "kN", 1e-3),
        ("-", "%", 100),
        ("", "%", 1),
        ("W/(m K)", "W K/m", None),
        ("mW", "MW", 1e-9),
        ("K", "°C", None),
    ],
)
def test_factors(given, wanted, factor):
    assert conversion(given, wanted) == (factor and pytest.approx(factor))


@pytest.mark.parametrize(
    ("title", "parts"),
    [
        ("h [W/(m²·K)]", ("h", "W/(m²·K)")),
        ("k (W/(m K))", ("k", "W/(m K)")),
        ("T (wall) [K]", ("T (wall)", "K")),
        ("T (wall", ("T (wall", "")),
    ],
)
def test_a_titles_units_may_have_brackets(title, parts):
    assert name_and_units(title) == parts
