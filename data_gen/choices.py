"""Inputs that are one of a few words, such as a material. Inside, each is its place in a list."""

import unicodedata
from collections.abc import Mapping

import numpy as np

from data_gen.errors import InputError
from data_gen.signature import Array, Arrays, Signature, Variable

MAX_CHOICES = 32
MAX_LETTERS = 64


def meaning(word: str) -> str:
    """The same for words that differ only in case or in spaces."""
    return " ".join(unicodedata.normalize("NFKC", word).casefold().split())


def one_of(variable: Variable) -> str:
    return "one of " + ", ".join(variable.choices)


def places_of(variable: Variable, words: Array, first: int = 0) -> Array:
    """`first` numbers the samples in a message."""
    known = {meaning(word): place for place, word in enumerate(variable.choices)}
    distinct, entries = np.unique(words, return_inverse=True)
    found = [known.get(meaning(word[: 2 * MAX_LETTERS]), -1) for word in distinct.tolist()]
    places = np.array(found, np.int64)[entries.ravel()]
    for sample in np.flatnonzero(places < 0)[:1]:
        where = f" in sample {first + sample}" if words.ndim else ""
        got = repr(str(words.flat[sample])[:MAX_LETTERS]) + where
        raise InputError(variable.name, got, one_of(variable))
    return places.reshape(words.shape)


def typed_value(variable: Variable, value: float | str) -> Array:
    """From what was typed for an input, in which a number is never a choice's place."""
    if variable.choices:
        return places_of(variable, np.asarray(str(value)))
    try:
        return np.asarray(float(value))
    except ValueError:
        raise InputError(variable.name, repr(value), "a number, as in NAME=NUMBER") from None


def shown(variable: Variable, value: float, digits: int) -> str:
    return variable.choices[round(value)] if variable.choices else f"{value:.{digits}g}"


def in_words(signature: Signature, arrays: Mapping[str, Array]) -> Arrays:
    """These arrays, with a word in place of each choice's place."""
    return dict(arrays) | {
        v.name: np.asarray(np.array(v.choices)[arrays[v.name].astype(np.int64)])
        for v in signature.inputs
        if v.choices and v.name in arrays
    }
