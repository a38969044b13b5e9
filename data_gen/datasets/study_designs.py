"""How inputs vary over a set of runs: the text of `--vary`, the draw, and tables of runs."""

import csv
import io
import math
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import scipy

from data_gen.choices import MAX_LETTERS, one_of, places_of
from data_gen.errors import FormatError, InputError, LimitError
from data_gen.formats.readers.csv_cells import has_unit, number
from data_gen.formats.readers.csv_files import read_csv
from data_gen.formats.readers.csv_grids import Wanted
from data_gen.formats.readers.storage import Opened, reading
from data_gen.signature import Array, Arrays, Variable

MAX_VARIED = 1_000
MAX_TEXT = 256
MAX_TABLE_CELLS = 2**24
EDGE = 2.0**-31
"""Half a step of Sobol's points. A law with no ends is infinite at exactly 0 and 1."""

_TARGET = re.compile(r"(.+?)\s*(?:\[(\s*\d+\s*(?:,\s*\d+\s*)*)\])?")
_CALL = re.compile(r"(\w+)\s*\((.*)\)")
_ENTRY = re.compile(r"(.+?)((?:\.\d{1,6})+)")


class Law(NamedTuple):
    form: str
    counts: Sequence[int]
    """How many parameters it may have."""
    valid: Callable[..., bool]
    quantile: Callable[..., Array]


def _normal(
    share: Array, mean: float, sd: float, low: float = -math.inf, high: float = math.inf
) -> Array:
    # Mirrored so that the ends lie in the lower tail, where the normal's shares keep their digits.
    side = -1 if low > mean else 1
    first, last = scipy.special.ndtr(side * (np.array([low, high]) - mean) / sd)
    return (mean + side * sd * scipy.special.ndtri(first + share * (last - first))).clip(low, high)


def _triangular(share: Array, low: float, mode: float, high: float) -> Array:
    return scipy.stats.triang.ppf(share, (mode - low) / (high - low), low, high - low)


LAWS = {
    "uniform": Law(
        "uniform(LOW,HIGH) with LOW < HIGH",
        [2],
        lambda low, high: low < high,
        lambda share, low, high: low + share * (high - low),
    ),
    "loguniform": Law(
        "loguniform(LOW,HIGH) with 0 < LOW < HIGH",
        [2],
        lambda low, high: 0 < low < high,
        lambda share, low, high: low * (high / low) ** share,
    ),
    "normal": Law(
        "normal(MEAN,SD) or normal(MEAN,SD,LOW,HIGH) with SD > 0 and LOW < HIGH",
        [2, 4],
        lambda mean, sd, low=0, high=1: sd > 0 and low < high,
        _normal,
    ),
    "lognormal": Law(
        "lognormal(MEDIAN,SD of the logarithm) with both above 0",
        [2],
        lambda median, sd: median > 0 and sd > 0,
        lambda share, median, sd: median * np.exp(sd * scipy.special.ndtri(share)),
    ),
    "triangular": Law(
        "triangular(LOW,MODE,HIGH) in ascending order",
        [3],
        lambda low, mode, high: low <= mode <= high and low < high,
        _triangular,
    ),
    "weibull": Law(
        "weibull(SHAPE,SCALE) with both above 0",
        [2],
        lambda shape, scale: shape > 0 and scale > 0,
        lambda share, shape, scale: scale * (-np.log1p(-share)) ** (1 / shape),
    ),
    "choice": Law(
        "choice(A,B,...)",
        range(1, MAX_TEXT),
        lambda *values: True,
        lambda share, *values: np.sort(values)[(share * len(values)).astype(int)],
    ),
}


@dataclass(frozen=True)
class Varied:
    """One `--vary`: an input, or one entry of it, and its law."""

    name: str
    index: tuple[int, ...] = ()
    law: str | None = None
    """A key of `LAWS`. None for a name alone, which leaves the law to the model."""
    parameters: tuple[float, ...] = ()
    words: tuple[str, ...] = ()
    """For a choice of words: those among which the parameters are places."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """From NAME, NAME=LOW:HIGH, NAME=LAW(...) or NAME=VALUE. NAME may be as in `flux[2]`."""
        if len(text) > MAX_TEXT:
            raise LimitError("--vary", f"{len(text):,} characters", f"at most {MAX_TEXT}")
        target, equals, rule = (part.strip() for part in text.partition("="))
        named = _TARGET.fullmatch(target)
        if named is None:
            raise InputError("--vary", repr(text), "NAME=LOW:HIGH")
        name, index = named[1], tuple(map(int, named[2].split(","))) if named[2] else ()
        if not equals:
            return cls(name, index)
        if call := _CALL.fullmatch(rule):
            law, words = call[1].lower(), call[2].split(",")
        else:
            law, words = "uniform" if ":" in rule else "choice", rule.split(":")
        if law not in LAWS:
            raise InputError("--vary", repr(text), "one of the laws " + ", ".join(LAWS))
        if law == "choice" and not index and all(map(_is_word, words)):
            places = tuple(map(float, range(len(words))))
            return cls(name, index, law, places, tuple(map(str.strip, words)))
        try:
            parameters = tuple(map(float, words))
        except ValueError:
            expected = "NAME=LOW:HIGH, NAME=normal(MEAN,SD) or NAME=NUMBER, with decimal points"
            raise InputError("--vary", repr(text), expected) from None
        sound = len(parameters) in LAWS[law].counts and all(map(math.isfinite, parameters))
        if not (sound and LAWS[law].valid(*parameters)):
            expected = LAWS[law].form if call else "finite numbers, as in LOW:HIGH with LOW < HIGH"
            raise InputError("--vary", repr(text), expected)
        return cls(name, index, law, parameters)

    def among(self, variable: Variable) -> Self:
        """With its words, if any, at their places among a model's."""
        if bool(self.words) != bool(variable.choices):
            expected = one_of(variable) if variable.choices else "numbers, as in NAME=LOW:HIGH"
            raise InputError(self.label, self.rule, expected)
        if not self.words:
            return self
        places = places_of(variable, np.array(self.words)[list(map(int, self.parameters))])
        return replace(self, parameters=tuple(map(float, places)), words=variable.choices)

    def shown(self, value: float, digits: int) -> str:
        return self.words[round(value)] if self.words else f"{value:.{digits}g}"

    @property
    def label(self) -> str:
        return self.name + (f"[{','.join(map(str, self.index))}]" if self.index else "")

    @property
    def constant(self) -> bool:
        return self.law == "choice" and len(set(self.parameters)) == 1

    @property
    def rule(self) -> str:
        """The law as it could be typed."""
        numbers = [self.shown(parameter, 6) for parameter in self.parameters]
        if self.law == "uniform" or self.constant:
            return ":".join(numbers)
        return f"{self.law}({','.join(numbers)})"

    def values(self, shares: Array) -> Array:
        """The law's quantiles at these shares, which lie in [0, 1]."""
        if self.law is None:
            raise InputError("--vary", repr(self.label), f"a range, as in {self.label}=LOW:HIGH")
        with np.errstate(over="ignore"):
            return LAWS[self.law].quantile(shares.clip(EDGE, 1 - EDGE), *self.parameters)


def _is_word(text: str) -> bool:
    """Rather than a number that is mistyped."""
    word = text.strip()
    lettered = any(map(str.isalpha, word)) and len(word) <= MAX_LETTERS
    return lettered and number(word) is None and not has_unit(word)


def parse_vary(texts: Sequence[str]) -> tuple[Varied, ...]:
    if len(texts) > MAX_VARIED:
        raise LimitError("--vary", f"{len(texts):,} of them", f"at most {MAX_VARIED:,}")
    varied: dict[str, Varied] = {}
    for each in map(Varied.parse, texts):
        if varied.setdefault(each.label, each) is not each:
            raise InputError("--vary", f"{each.label} twice", "each input once")
    return tuple(varied.values())


class UnitPoints:
    """Scrambled Sobol points in the unit cube. Point i depends only on the seed and i."""

    def __init__(self, dimension: int, seed: int, start: int = 0) -> None:
        self._sobol = scipy.stats.qmc.Sobol(dimension, seed=np.random.default_rng(seed))
        if start:
            self._sobol.fast_forward(start)

    def take(self, count: int) -> Array:
        """The next points, as [count, dimension]."""
        if self._sobol.num_generated == 0 and count > 1:
            # scipy warns of a first draw that is not a power of two.
            return np.concatenate([self.take(1), self.take(count - 1)])
        return self._sobol.random(count)


def design(varied: Sequence[Varied], count: int, seed: int = 0) -> Arrays:
    """Each input's values in `count` runs, in float64 or as words.

    A longer design begins with a shorter.
    """
    # In the order of the labels, so that the order of the flags changes nothing.
    columns = sorted(each.label for each in varied if not each.constant)
    shares = dict(zip(columns, UnitPoints(len(columns), seed).take(count).T, strict=True))
    drawn = {(v.name, v.index): v.values(shares.get(v.label, np.zeros(count))) for v in varied}
    words = {v.name: np.array(v.words)[drawn[v.name, ()].astype(int)] for v in varied if v.words}
    return _stacked(drawn) | words


def table_text(arrays: Arrays, names: Sequence[str]) -> str:
    """CSV with a row for each named run. Entry 2 of `flux` is headed `flux.2`."""
    columns = {
        ".".join([name, *map(str, index)]): values[(slice(None), *index)]
        for name, values in arrays.items()
        for index in np.ndindex(values.shape[1:])
    }
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["run", *map(_as_text, columns)])
    cells = (map(_as_text if x.dtype.kind == "U" else str, x) for x in columns.values())
    writer.writerows(zip(names, *cells, strict=True))
    return text.getvalue()


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    return "'" * (cell[:1] in "=+-@") + cell


def read_columns(path: Path, worded: Collection[str] = ()) -> tuple[Arrays, dict[str, str]]:
    """A CSV file's columns by their titles, and their units. An empty cell is NaN.

    Columns headed as in `table_text` come as one array. Text is left out, unless it is `worded`
    or has a few words that recur.
    """
    with Opened(path) as opened, reading(path.name):
        try:
            contents = read_csv(opened, Wanted(listed=True, named=None))
        except FormatError as error:
            raise FormatError(f"{path.name}: {error}") from None
        if any(len(stored.shape) != 1 for stored in contents.arrays.values()):
            raise FormatError(f"{path.name}: no header. Name the columns in a first line.")
        if sum(stored.size for stored in contents.arrays.values()) > MAX_TABLE_CELLS:
            raise LimitError(path.name, "more cells", f"at most {MAX_TABLE_CELLS:,}")
        columns, units = {}, {}
        for title, stored in contents.arrays.items():
            entry = _ENTRY.fullmatch(title)
            name = entry[1] if entry else title
            index = tuple(map(int, entry[2][1:].split("."))) if entry else ()
            columns[name, index], units[name] = np.array(stored.whole()), stored.units
        words = {
            name: np.array(found.distinct)[found.places]
            for name, found in contents.read_words(worded).items()
            if found.repeat or (found.usable and name in worded)
        }
    return _stacked(columns) | words, units


def _stacked(columns: dict[tuple[str, tuple[int, ...]], Array]) -> Arrays:
    entries: dict[str, dict[tuple[int, ...], Array]] = {}
    for (name, index), values in columns.items():
        entries.setdefault(name, {})[index] = values
    arrays = {}
    for name, found in entries.items():
        shape = tuple(max(along) + 1 for along in zip(*found, strict=False))
        if len({len(index) for index in found}) > 1 or math.prod(shape) != len(found):
            raise InputError(name, "only some of its entries", "each of them once, counted from 0")
        arrays[name] = np.stack([found[i] for i in np.ndindex(shape)], 1).reshape(-1, *shape)
    return arrays
