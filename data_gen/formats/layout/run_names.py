"""Reads the parameters that runs carry in their names, as `Re100_alpha2.5` does."""

import re
from collections.abc import Sequence

import numpy as np

from data_gen.formats.layout.gathering import Gathered
from data_gen.formats.layout.meaning import is_bookkeeping
from data_gen.formats.layout.options import Request
from data_gen.formats.readers.contents import SAMPLE, in_memory
from data_gen.signature import Array

# A hyphen after a name is a minus in every folder, so that no later one is read another way.
_PAIR = re.compile(r"([^\W\d_]+)(=|_?)(-?\d{1,9}(?:[.p]\d+)?(?:[eE][-+]?\d{1,2}(?!\d))?)(?!\d)")
_COUNTERS = re.compile(
    r"(run|case|sim|simulation|sample|job|test|exp|trial|rep|part|batch|chunk|shard|data|out|output"
    r"|result|step|frame|iter|snapshot|traj|design|dp|config|model|train|val|rev|ver|no|num)s?|v|",
    re.IGNORECASE,
)


def add_named_numbers(data: Gathered, request: Request) -> None:
    """Those that are asked for or that a model took from names, and for a new one the plain ones.

    A key that a field or an axis has too gives `name_T`.
    """
    pairs = [_PAIR.findall(run.name.rpartition("/")[2]) for run in data.runs]
    keys = [key for key, _, _ in pairs[0]] if pairs else []
    if len(set(keys)) < len(keys) or any([key for key, _, _ in own] != keys for own in pairs):
        return
    contents, layout = data.contents, request.layout
    columns = {key: [own[place] for own in pairs] for place, key in enumerate(keys)}
    values = {k: np.array([float(x[2].replace("p", ".")) for x in c]) for k, c in columns.items()}
    named = [k for k in keys if not (_COUNTERS.fullmatch(k) or is_bookkeeping(k))]
    choosing = not (request.signature or layout.inputs)
    telling = any(_is_parameter(columns[key], values[key]) for key in named)
    plain = choosing and telling and not _has_numbers(data)
    wanted = {*request.from_names, *layout.named, *layout.ignore}
    fields = {name for name, stored in contents.arrays.items() if stored.size > data.bounds[-1]}
    held = {*contents.arrays, *contents.attributes, *data.table, *data.words}
    plain |= request.signature is None and bool((layout.named - held) & {*keys})
    for key in keys:
        longer = f"name_{key}"
        name = longer if key in fields or longer in wanted else key
        if name not in held and (name in wanted or (plain and key in named)):
            contents.arrays[name] = in_memory(values[key].repeat(np.diff(data.bounds)), (SAMPLE,))
            data.shared_by_file.add(name)
            contents.provenance.setdefault("from_names", []).append(name)


def _has_numbers(data: Gathered) -> bool:
    """Whether a table or the runs' own files give parameters, which the names would repeat."""
    contents = data.contents
    singles = (n for n in contents.candidates() if contents[n].size == data.bounds[-1])
    return bool(data.table) or any(
        not is_bookkeeping(name) and len(np.unique(contents[name].whole())) > 1 for name in singles
    )


def _is_parameter(column: Sequence[tuple[str, str, str]], values: Array) -> bool:
    """Unlike a count of the runs, with gaps where some failed, or a date or a job's number."""
    distinct = np.unique(values)
    if len(distinct) < 2 or column[0][1] == "=" or (distinct % 1).any():
        return len(distinct) > 1
    return bool(np.gcd.reduce(distinct.astype(np.int64)) >= 5 and np.abs(distinct).max() < 1e7)
