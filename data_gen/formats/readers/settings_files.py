"""Parses files of named numbers and words, such as a run's `params.json`."""

import json
import re
import tomllib
from typing import Any

import yaml

from data_gen.errors import FormatError, LimitError
from data_gen.formats.readers.csv_header import TABLE_SUFFIXES
from data_gen.formats.readers.foam_fields import is_start_file, parse_start_file
from data_gen.formats.readers.settings_text import parse_dictionary, parse_lines, parse_rows
from data_gen.formats.readers.storage import Opened

MAX_BYTES = 2**24
MAX_PLAIN_BYTES = 2**16
"""Plain text that is longer than this is a log or a table."""
MAX_DEPTH = 16
NESTED = (".json", ".yaml", ".yml", ".toml")
SUFFIXES = (*NESTED, ".ini", ".cfg", ".conf", ".nml", ".par", ".prm", ".params")
_PLAIN = (".txt", ".dat", ".in", "", *TABLE_SUFFIXES)
DICTIONARY = "Properties"
"""How the names of OpenFOAM's files of physical constants end."""
PARAMETERS = re.compile(r"param|config|setting|properties", re.IGNORECASE)
RESULTS = re.compile(r"result|output|summary|metric|stat(s|istics)|timing|report|qoi", re.I)
_OTHERS = re.compile(r"input|setup|meta|info|status|^case$", re.IGNORECASE)


def may_be_settings(name: str) -> bool:
    """Plain text is, if it has such a name and `parsed` then finds no table in it."""
    title, dot, ending = name.lower().rpartition(".")
    title, suffix = (title, dot + ending) if dot else (ending, "")
    named = (pattern.search(title) for pattern in (PARAMETERS, RESULTS, _OTHERS))
    return suffix in SUFFIXES or (suffix in _PLAIN and any(named))


def surely_settings(name: str) -> bool:
    named = may_be_settings(name) and bool(PARAMETERS.search(name))
    return named or name.lower().endswith(SUFFIXES)


def parsed(opened: Opened) -> Any:
    """The file's own lists and mappings. None for plain text that holds something else."""
    suffix = opened.path.suffix.lower()
    if is_start_file(opened.path):
        return parse_start_file(opened.path, opened.bytes.read(0, opened.size))
    if suffix not in SUFFIXES and opened.size > MAX_PLAIN_BYTES:
        return None
    if opened.size > MAX_BYTES:
        remedy = "Save large arrays as npz, HDF5 or NetCDF."
        raise LimitError("size", f"{opened.size:,} bytes", f"at most {MAX_BYTES:,}", remedy)
    content = opened.bytes.read(0, opened.size)
    if suffix not in SUFFIXES and b"\0" in content and not PARAMETERS.search(opened.path.name):
        return None
    try:
        text = content.decode("utf-8-sig")
        if suffix == ".json":
            return json.loads(text) or {}
        if suffix == ".toml":
            return tomllib.loads(text)
        if suffix in NESTED:
            return _yaml(text) or {}
    except UnicodeDecodeError:
        raise FormatError("is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, yaml.YAMLError) as error:
        what = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())[:200]
        raise FormatError(f"is not valid {suffix[1:].upper()}: {what}.") from None
    if opened.path.name.endswith(DICTIONARY):
        return parse_dictionary(text)
    return parse_rows(text) if suffix in TABLE_SUFFIXES else parse_lines(text, suffix in SUFFIXES)


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise LimitError("nesting", "more levels", f"at most {MAX_DEPTH}")


def _yaml(text: str) -> Any:
    """With every value as text, since YAML 1.1 takes 1e-3 for a word and 010 for eight."""
    nodes, most = 0, 1000 + 4 * len(text)
    sizes, begun = dict[str | None, int](), list[tuple[str | None, int]]()
    for event in yaml.parse(text, yaml.CBaseLoader):
        nodes += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            begun.append((event.anchor, nodes))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = begun.pop()
            sizes[anchor] = nodes - start
        check_depth(len(begun))
        if nodes > most:
            raise LimitError("aliases", "more values than text", f"at most {most:,} values")
        if "python/object" in (getattr(event, "tag", None) or ""):
            raise FormatError("holds Python objects. Save plain numbers, as with float(x).")
    return yaml.load(text, yaml.CBaseLoader)
