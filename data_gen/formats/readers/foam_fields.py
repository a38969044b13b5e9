"""The boundary conditions in the fields from which an OpenFOAM case starts, such as `0/U`."""

import re
from pathlib import Path
from typing import Any

from data_gen.errors import LimitError
from data_gen.formats.readers.settings_text import parse_dictionary
from data_gen.mesh_files.kinds import FOAM_CASE

START, INCLUDED = "0", "0/include"
_BACKUPS = (".orig", ".org", ".bak", ".gz", "~")
MAX_BYTES, MAX_DEFINITION = 2**20, 80
_DEFINITION = re.compile(r"^(\w+)[ \t]++([^;{}\n]*+);", re.MULTILINE)
_LIST = re.compile(rb"nonuniform\s+List<(\w+)>\s*(\d+)\s*[({]")
_COMPONENTS = {b"vector": 3, b"symmTensor": 6, b"tensor": 9}


def start_files(case: Path) -> list[str]:
    """There are none unless the folder is a case."""
    if not (case / FOAM_CASE).is_file():
        return []
    paths = (path for folder in (START, INCLUDED) for path in sorted((case / folder).glob("[!.]*")))
    kept = (path for path in paths if path.is_file() and not path.name.endswith(_BACKUPS))
    return [path.relative_to(case).as_posix() for path in kept]


def is_start_file(path: Path) -> bool:
    if path.parent.name not in (START, Path(INCLUDED).name):
        return False
    cases = zip((START, INCLUDED), path.parents[1:], strict=False)
    return any(
        path.parent == case / folder and (case / FOAM_CASE).is_file() for folder, case in cases
    )


def parse_start_file(path: Path, content: bytes) -> dict[str, Any]:
    """A value goes by its field and its patch, as in `U_inlet` or `p_outlet_p0`."""
    if len(content := _without_lists(content)) > MAX_BYTES:
        raise LimitError("size", "more text beside its lists", f"at most {MAX_BYTES:,} bytes")
    text = re.sub(r"\b(uniform|constant)\s+(?=[-+.\d($])", "", content.decode(errors="replace"))
    names: dict[str, str] = {}
    for name, value in _DEFINITION.findall(text):
        names[name] = value if len(value := _followed(value, names)) <= MAX_DEFINITION else "$"
    groups, found = parse_dictionary(_followed(text, names)), {}
    top = groups.pop("", {})
    if path.match(f"{INCLUDED}/*"):
        return _known(top)
    for patch, entries in groups.items():
        # Under any other condition, `value` is only a first guess.
        fixed = entries.get("type") == "fixedValue"
        for key, value in _known(entries).items():
            if key != "value" or fixed:
                name = f"{path.name}_{patch}_{key}".removesuffix("_value")
                found[re.sub(r"[\W_]+", "_", name)] = value
    return found


def _followed(text: str, names: dict[str, str]) -> str:
    return re.sub(r"\$:?(\w+)", lambda match: names.get(match[1], match[0]), text)


def _known(entries: dict[str, Any]) -> dict[str, Any]:
    """Less those that refer to a name of another file, which is read by itself."""
    return {key: value for key, value in entries.items() if "$" not in str(value)}


def _without_lists(content: bytes) -> bytes:
    """Less the values that are given for each cell or face, which may be binary."""
    head = content[:2000]
    size = (4 if b"scalar=32" in head else 8) * bool(re.search(rb"format\s+binary", head))
    kept, start = [], 0
    while match := _LIST.search(content, start):
        kept.append(content[start : match.start()])
        length = size * int(match[2][:18]) * _COMPONENTS.get(match[1], 1) * match[0].endswith(b"(")
        if (start := content.find(b";", min(match.end() + length, len(content)))) < 0:
            return b"".join(kept)
    return b"".join([*kept, content[start:]])
