"""Units as files spell them, and the factors between those that measure the same thing."""

import re
from collections import Counter

import numpy as np

_KNOWN = {
    "m": {
        "m meter meters metre metres": 1.0,
        "km kilometer kilometers kilometre kilometres": 1e3,
        "cm centimeter centimeters centimetre centimetres": 1e-2,
        "mm millimeter millimeters millimetre millimetres": 1e-3,
        "um µm μm micron microns micrometer micrometers micrometre micrometres": 1e-6,
        "nm nanometer nanometers nanometre nanometres": 1e-9,
        "in inch inches": 0.0254,
        "ft foot feet": 0.3048,
    },
    "s": {
        "ns nanosecond nanoseconds": 1e-9,
        "us µs μs microsecond microseconds": 1e-6,
        "ms millisecond milliseconds": 1e-3,
        "s sec secs second seconds": 1.0,
        "min mins minute minutes": 60.0,
        "h hr hrs hour hours": 3600.0,
        "d day days": 86400.0,
        "week weeks": 604800.0,
    },
    "Pa": {"Pa pascal": 1.0, "hPa mbar": 1e2, "kPa": 1e3, "bar": 1e5, "MPa": 1e6, "GPa": 1e9},
    "degree": {
        "° deg degree degrees degree_east degrees_east degree_north degrees_north": 1.0,
        "rad radian radians": 180 / np.pi,
    },
    "N": {"mN": 1e-3, "N": 1.0, "kN": 1e3, "MN": 1e6},
    "W": {"mW": 1e-3, "W": 1.0, "kW": 1e3, "MW": 1e6},
    "J": {"J": 1.0, "kJ": 1e3, "MJ": 1e6},
    "Hz": {"Hz": 1.0, "kHz": 1e3, "MHz": 1e6, "GHz": 1e9},
    "K": {"K kelvin": 1.0},
    "degC": {"degC °C celsius degree_Celsius degrees_Celsius": 1.0},
}
_NAMES = {
    name: (base, factor)
    for base, rows in _KNOWN.items()
    for names, factor in rows.items()
    for name in names.split()
}
_TERM = re.compile(r"\s*([/*.·]?)\s*([^\W\d]+|°C?)(?:\*\*|\^)?(-?\d)?")
_DIVISORS = re.compile(r"/\s*\(([^()/]*)\)$")
_TIMES = re.compile(r"\s*(?<!\*)[*.·](?!\*)\s*|\s+")
_NO_UNITS = ("", "1", "-")
_SHARES = {"1": 1.0, "-": 1.0, "%": 0.01}
MAX_LENGTH = 40


def step_units(units: str) -> str:
    """The units of a difference: `hours` for `hours since 2020-01-01`."""
    return units.partition(" since ")[0].strip()[:MAX_LENGTH]


def conversion(given: str, wanted: str) -> float | None:
    """The factor from one unit to the other. It is 1 if either is not stated."""
    given, wanted = step_units(given), step_units(wanted)
    if given in _SHARES and wanted in _SHARES:
        return _SHARES[given] / _SHARES[wanted]
    if given == wanted or given in _NO_UNITS or wanted in _NO_UNITS:
        return 1.0
    (ours, factor), (theirs, other) = _parsed(given), _parsed(wanted)
    return factor / other if ours == theirs else None


def epoch_shift(given: str, wanted: str) -> float:
    """When the `given` times start counting, in the `wanted` units."""
    dates = [units.partition(" since ")[2].strip() for units in (given, wanted)]
    if dates[0] == dates[1] or not all(dates):
        return 0.0
    import pandas as pd

    ours, theirs = (pd.to_datetime(date, utc=True).as_unit("us") for date in dates)
    return (ours - theirs).total_seconds() * (conversion("s", wanted) or 0.0)


def _parsed(units: str) -> tuple[dict[str, int], float]:
    """The power of each base unit, and the factor to them. An unknown name is its own base."""
    text = units.translate(str.maketrans("²³", "23"))
    text = _DIVISORS.sub(lambda inner: "/" + _TIMES.sub("/", inner[1].strip()), text)
    terms = list(_TERM.finditer(text))
    if sum(len(term[0]) for term in terms) < len(text):
        return {text.replace(" ", ""): 1}, 1.0
    powers: Counter[str] = Counter()
    factor = 1.0
    for joint, name, exponent in (term.groups() for term in terms):
        # Case tells mPa from MPa, but not Days from days.
        spelled = name.lower() if len(name) > 3 and name not in _NAMES else name
        base, size = _NAMES.get(spelled, (name, 1.0))
        power = int(exponent or 1) * (-1 if joint == "/" else 1)
        powers[base] += power
        factor *= size**power
    return {base: power for base, power in powers.items() if power}, factor
