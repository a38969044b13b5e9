"""Where the command line puts a study, and what it may replace there."""

import csv
import itertools
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from data_gen.datasets.writer import attributes_of
from data_gen.errors import InputError
from data_gen.files import check_output
from data_gen.signature import Signature
from models.workflows.report import unrelated_report
from models.workflows.studies.fields import FIELDS, FORMAT
from models.workflows.studies.request import Kind
from models.workflows.studies.study import REPORT, RESULTS, Outcome
from models.workflows.studies.suggest import TABLE

_SUGGESTED = re.compile(r"[0-9a-f]{6}_run\d+")
_LARGEST = 2**27


@dataclass(frozen=True)
class Destination:
    """A folder, or for `suggest` a CSV file with the report beside it."""

    path: Path
    kind: Kind

    @classmethod
    def unused(cls, model: str, kind: Kind) -> Self:
        stem = f"studies/{model}-{kind}"
        names = (Path(f"{stem}-{n}" if n > 1 else stem) for n in itertools.count(1))
        return cls(next(name for name in names if not name.exists()), kind)

    @property
    def is_folder(self) -> bool:
        return not (self.kind == "suggest" and self.path.suffix.lower() == ".csv")

    @property
    def report(self) -> Path:
        return self.path / REPORT if self.is_folder else self.path.with_suffix(".html")

    def check_name(self) -> None:
        named_as_file = self.path.suffix.lower() in (".csv", ".json", ".html", ".nc")
        if self.is_folder and (self.path.is_file() or (named_as_file and not self.path.is_dir())):
            expected = "a folder" + ", or a .csv file" * (self.kind == "suggest")
            raise InputError("--output", f"the file {self.path.name}", expected)

    def check(self, signature: Signature, overwrite: bool, inputs: Sequence[Path]) -> None:
        """Refuse, before any work, to replace what is not an earlier study of this kind."""
        rules: dict[Path, Callable[[Path], str | None]] = {self.report: unrelated_report}
        if self.is_folder:
            rules[self.path / RESULTS] = self._unrelated_results
        if self.kind == "uncertainty":
            rules[self.path / FIELDS] = _unrelated_fields
        if self.kind == "suggest":
            table = self.path / TABLE if self.is_folder else self.path
            rules[table] = lambda path: _unrelated_table(path, signature)
        for path, unrelated in rules.items():
            check_output(path, overwrite, unrelated, inputs)

    def write(self, outcome: Outcome) -> None:
        if self.is_folder:
            return outcome.write(self.path)
        outcome.write_file(TABLE, self.path)
        return outcome.write_report(self.report)

    def _unrelated_results(self, path: Path) -> str | None:
        try:
            found = json.loads(_text(path))
        except (ValueError, RecursionError):
            found = None
        if not isinstance(found, dict) or found.get("format") != FORMAT:
            return "something other than a study"
        return None if found.get("kind") == self.kind else "another kind of study"


def _unrelated_fields(path: Path) -> str | None:
    ours = str(attributes_of(path).get("format")) == FORMAT
    return None if ours else "something other than a study's fields"


def _unrelated_table(path: Path, signature: Signature) -> str | None:
    """A table to which the user has added results, or runs of their own, is theirs."""
    try:
        header, *rows = filter(None, csv.reader(_text(path).splitlines()))
    except (ValueError, csv.Error):
        header, rows = [], []
    names = {variable.name for variable in signature.inputs}
    titles = {title.rstrip(".0123456789") if title not in names else title for title in header[1:]}
    ours = rows and titles <= names and all(_SUGGESTED.fullmatch(row[0]) for row in rows)
    return None if ours else "something other than suggested runs"


def _text(path: Path) -> str:
    small = path.is_file() and path.stat().st_size < _LARGEST
    return path.read_text(encoding="utf-8", errors="replace") if small else ""
