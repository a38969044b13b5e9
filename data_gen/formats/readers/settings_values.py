"""Gives each value in a file's nested lists and mappings a name of its own, and its units."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from data_gen.formats.readers.contents import Contents, in_memory
from data_gen.formats.readers.csv_cells import MISSING, has_unit, name_and_units, number
from data_gen.formats.readers.settings_files import MAX_DEPTH, check_depth
from data_gen.formats.readers.storage import check_count
from data_gen.formats.readers.words import Words
from data_gen.signature import Array

MAX_SHORT = 8
"""A list of up to this many numbers, such as a force's components, gives each a name."""
_TRUTHS = {"true": 1.0, "false": 0.0, ".true.": 1.0, ".false.": 0.0}
_AMOUNT = re.compile(r"([+−-]?[\d.,]+(?:[eEdD][+-]?\d+)?)(\s*)([(\[].+[)\]]|(?:1/|[^\W\d]|[°%]).*)")
_SECRET = re.compile(r"token|secret|passw|credential|(api|access|private|licen[cs]e).?key", re.I)
"""Never read, as a constant goes into the bundle."""
_GENERIC = ("name", "id", "label", "type", "kind", "model")
"""These say nothing without their group, as in `material_name`."""

Route = tuple[str, ...]


class Setting(NamedTuple):
    value: float | str | Array
    units: str = ""


def flattened(tree: Any, named: Collection[str] = ()) -> dict[str, Setting]:
    """Each value under its own name or, where that recurs, under its groups' names too.

    A short list stays whole if it is `named`.
    """
    routes, settings = list[Route](), list[Setting]()
    for route, setting in _leaves(tree, (), named, 0):
        if _SECRET.search("_".join(route)):
            continue
        routes.append(route)
        settings.append(setting)
        check_count(len(routes))
    names = ["_".join(x[-2:] if "".join(x[-1:]).lower() in _GENERIC else x[-1:]) for x in routes]
    for length in range(2, MAX_DEPTH + 2):
        if len(counts := Counter(names)) == len(names):
            break
        pairs = zip(names, routes, strict=True)
        names = ["_".join(route[-length:]) if counts[name] > 1 else name for name, route in pairs]
    for place, route in enumerate(routes):
        # A model that was trained on fuller files may know a value by a longer name.
        longer = ("_".join(route[start:]) for start in range(len(route) - 1))
        names[place] = next((name for name in longer if name in named), names[place])
    return {name: setting for name, setting in zip(names, settings, strict=True) if name}


def add_setting(contents: Contents, name: str, setting: Setting) -> None:
    if not isinstance(value := setting.value, str):
        contents.add(name, in_memory(value, units=setting.units))
    elif name.isprintable():
        contents.words[name] = partial(Words.read, (), lambda _: np.array(value))


def _leaves(
    node: Any, route: Route, named: Collection[str], depth: int, units: str = ""
) -> Iterator[tuple[Route, Setting]]:
    check_depth(depth)
    last = "".join(route[-1:])
    if isinstance(node, list):
        values = _array(node, depth)
        if values is not None and (values.size > MAX_SHORT or last in named):
            yield route, Setting(values, units)
            return
        # A long list of anything else is a log.
        items = values.ravel().tolist() if values is not None else node * (len(node) <= MAX_SHORT)
        for index, item in enumerate(items):
            yield from _leaves(item, (*route[:-1], f"{last}_{index}"), named, depth + 1, units)
    elif not isinstance(node, dict):
        yield from ((route, Setting(value, own or units)) for value, own in _scalar(node))
    elif route and "value" in node:
        stated = str(node.get("unit") or node.get("units") or units)
        yield from _leaves(node["value"], route, named, depth + 1, stated)
    else:
        for key, item in _with_merged(node, depth).items():
            name, stated = name_and_units(" ".join(str(key).split()))
            if stated.isdecimal():
                name, stated = f"{name}_{stated}", ""
            inner = (*route, re.sub(r"[/,=]", "_", name[:80])) if name else route
            yield from _leaves(item, inner, named, depth + 1, stated or units)


def _with_merged(node: dict[str, Any], depth: int) -> dict[str, Any]:
    """YAML's `<<` gives a mapping the members of others."""
    check_depth(depth)
    others, own = node.get("<<", []), {key: item for key, item in node.items() if key != "<<"}
    for other in others if isinstance(others, list) else [others]:
        own = _with_merged(other, depth + 1) | own if isinstance(other, dict) else own
    return own


def _array(node: list[Any], depth: int) -> Array | None:
    """Numbers, or rows of them of one length."""
    check_depth(depth)
    if node and all(isinstance(row, list) for row in node):
        rows = [_array(row, depth + 1) for row in node]
        shapes = {None if row is None else row.shape for row in rows}
        return np.array(rows) if len(shapes) == 1 and None not in shapes else None
    if any(isinstance(cell, list | dict) for cell in node):
        return None
    cells = [np.nan if cell is None else _number(cell) for cell in node]
    return np.array(cells) if cells and None not in cells else None


def _number(cell: Any) -> float | None:
    if isinstance(cell, int | float):
        return float(cell)
    text = str(cell).strip()[:200]
    return _TRUTHS.get(text.lower(), number(text))


def _scalar(cell: Any) -> Iterator[Setting]:
    """Nothing for a value that is absent."""
    if (text := str(cell).strip()) in ("", "~") or text in MISSING:
        return
    amount = _AMOUNT.fullmatch(text[:200])
    if (value := _number(cell)) is not None:
        yield Setting(value)
    elif amount and (amount[2] or has_unit(text)) and (value := number(amount[1])) is not None:
        yield Setting(
            value, name_and_units(f"_ {amount[3]}")[1] if amount[3][0] in "([" else amount[3]
        )
    else:
        yield Setting(text)
