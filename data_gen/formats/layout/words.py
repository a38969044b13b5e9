"""Takes a word for each run, such as its material, as an input or as a constant."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from data_gen.choices import MAX_CHOICES, MAX_LETTERS, meaning, one_of, typed_value
from data_gen.errors import FormatError, InputError, LimitError
from data_gen.formats.layout.gathering import Gathered
from data_gen.formats.layout.grids import pass_over
from data_gen.formats.layout.views import View, Viewer
from data_gen.formats.readers.contents import SAMPLE, Stored, in_memory
from data_gen.formats.readers.csv_cells import has_unit, number
from data_gen.formats.readers.words import ABSENT, Words
from data_gen.signature import Array, Variable

LEAST_RUNS = 3
"""Of each choice, to both learn and test it. A rarer word is often a slip in typing."""
_PRIVATE = re.compile(r"^[/~.]|[\\@]|:/|(?=[A-Za-z]*\d)[A-Za-z\d]{20}")
"""A path, an address or a key is no physics, and does not belong in a bundle that others read."""
_PRIVATE_NAME = re.compile(r"token|secret|passw|pwd|auth|cookie|(\b|_)pass$|key$", re.IGNORECASE)


def offer(data: Gathered, named: Collection[str], choosing: bool) -> None:
    """For a new model: make an array of each set of words that is named, or may be an input.

    Unless the user has named the inputs, we are `choosing` them.
    """
    sizes = {stored.shape[:1] for stored in data.contents.arrays.values()}
    for name, words in data.words.items():
        wanted = name in named or (choosing and words.shape in sizes)
        if wanted and words.are_amounts and not words.repeat:
            remedy = f"Give each number a column, with its units in the header. {pass_over(name)}"
            raise InputError(name, repr(words.distinct[0]), "a number", remedy)
        if name in named and not words.usable:
            expected = f"at most {MAX_CHOICES} different words of up to {MAX_LETTERS} letters"
            raise LimitError(name, "more text", expected)
        if name in named or (words.repeat and words.shape in sizes):
            _put(data, name, _coded(words.places, words.distinct))


def among_kept(view: View, kept: Array, data: Gathered) -> View:
    """With only the words of the runs that are kept, in alphabetical order."""
    name, words = view.name, data.words[view.name]
    own = words.places[kept] if view.samples else np.full(len(kept), words.places.item())
    for run in kept[own == ABSENT][:1]:
        raise FormatError(f"{data.name(run)}: has no {name}, which other runs have.")
    counts = np.bincount(own, minlength=len(words.distinct))
    used = sorted(np.flatnonzero(counts), key=lambda place: meaning(words.distinct[place]))
    for word in (words.distinct[place] for place in used):
        # A later table could not tell it from a number that has gone wrong.
        if number(word) is not None or has_unit(word):
            remedy = f"Begin it with a letter, as in 'grade {word}'. {pass_over(name)}"
            raise InputError(name, f"{word!r} among words", "words alone", remedy)
    if len(used) > MAX_CHOICES:
        remedy = f"Give their properties as numbers instead. {pass_over(name)}"
        raise LimitError(name, f"{len(used):,} different words", f"at most {MAX_CHOICES}", remedy)
    if counts[rarest := min(used, key=counts.__getitem__)] < min(LEAST_RUNS, len(kept)):
        run = kept[own == rarest][0]
        runs = f"{data.name(run) or f'sample {run}'}{' and one more' * int(counts[rarest] > 1)}"
        remedy = f"Correct the word, or add or remove such runs. {pass_over(name)}"
        expected = f"each word in at least {LEAST_RUNS} runs"
        raise InputError(name, f"{words.distinct[rarest]!r} only in {runs}", expected, remedy)
    places = np.full(len(counts) + 1, ABSENT)
    places[used] = range(len(used))
    coded = _coded(places[words.places], [words.distinct[place] for place in used])
    return replace(view, stored=coded)


def as_choices(data: Gathered, name: str, variable: Variable) -> None:
    """Make an array of the places that its words have for a model."""
    if (words := data.words.get(name)) is None:
        stored = data.contents[name]
        if stored.choices:
            return
        # Numbers are a user's own codes, and are refused below. A column may also be empty.
        words = Words.read(stored.shape, stored.read)
    if not words.usable:
        raise InputError(variable.name, "many other values", one_of(variable))
    places = []
    for place, word in enumerate(words.distinct):
        try:
            places.append(int(typed_value(variable, word)))
        except InputError as error:
            got = error.got + _where(data, words, place)
            remedy = "For another, train a model afresh on runs that have it."
            raise InputError(variable.name, got, error.expected, remedy) from None
    data.contents.supplied.pop(name, None)
    _put(data, name, _coded(np.array([*places, ABSENT])[words.places], variable.choices))


def unused_words(data: Gathered, used: Collection[str], kept: Array) -> dict[str, str | None]:
    """For a model's provenance: the word of each that all runs share, and None for the others."""
    found: dict[str, str | None] = {}
    for name, words in data.words.items():
        if name not in used:
            own = _spoken(words, kept) if words.usable else []
            word = words.distinct[own[0]] if len(own) == 1 else None
            found[name] = unless_private(name, word)
    return found


def unless_private(name: str, word: str | None) -> str | None:
    return None if _PRIVATE_NAME.search(name) or _PRIVATE.search(word or "") else word


def check_words(
    viewer: Viewer, known: Mapping[str, str | None], used: Collection[str], kept: Array, count: int
) -> None:
    """Refuse words that a model would answer without. `known` is from `unused_words`."""
    data = viewer.data
    for name, words in data.words.items():
        if name in used:
            continue
        if name not in known and (words.repeat or words.are_amounts) and words.shape == (count,):
            got, expected = "words that differ between runs", "none, as the model does not take it"
            raise InputError(name, got, expected, pass_over(name))
        only = known.get(name) or ""
        for place in _spoken(words, kept) if only and words.usable else ():
            check_word(name, words.distinct[place], only, _where(data, words, place))


def check_word(name: str, word: str, only: str, where: str) -> None:
    if meaning(word) != meaning(only):
        expected = f"{only}, the only one this model knows"
        raise InputError(name, repr(word) + where, expected, pass_over(name))


def _spoken(words: Words, kept: Array) -> list[int]:
    places = words.places.ravel()
    return np.setdiff1d(places[kept] if len(places) > kept[-1] else places, ABSENT).tolist()


def _where(data: Gathered, words: Words, place: int) -> str:
    run = int((words.places == place).argmax())
    return f" in {data.name(run) or f'sample {run}'}" if words.shape else ""


def _coded(places: Array, choices: Collection[str]) -> Stored:
    values = np.where(places == ABSENT, np.float32("nan"), places)
    return replace(in_memory(values, (SAMPLE,) if values.ndim else None), choices=tuple(choices))


def _put(data: Gathered, name: str, stored: Stored) -> None:
    data.contents.arrays[name] = stored
    data.contents.unreadable.pop(name, None)
    data.joined.pop(name, None)
    if name in data.table_words:
        data.table[name] = stored
