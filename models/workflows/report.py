"""Builds a report as one HTML file that needs no other. Everything given to it stays text."""

import base64
import io
import warnings
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from data_gen.files import write_atomically

_INCHES = (4.4, 3.0)
_OPENING = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="generator" content="fieldcast">
"""
_HEAD = """<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #1b1f24; background: #fff;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
table { border-collapse: collapse; margin: 1rem 0; font-variant-numeric: tabular-nums }
th, td { border-bottom: 1px solid #d0d7de; padding: .3rem .8rem; text-align: left }
pre { background: #f3f5f7; padding: 1rem; white-space: pre-wrap }
figure { margin: 1rem 0 } img { max-width: 100% } figcaption { color: #57606a }
.warning { background: #fff4e0; border-left: 4px solid #b35900; padding: .6rem 1rem }
</style>
"""

Cell = str | int | float | None


class Page:
    """Parts appear in the order in which they are added."""

    def __init__(self, title: str) -> None:
        self._parts = [_element("title", title), _element("h1", title)]

    def heading(self, text: str) -> None:
        self._parts.append(_element("h2", text))

    def paragraph(self, text: str) -> None:
        self._parts.append(_element("p", text))

    def warning(self, text: str) -> None:
        self._parts.append(f'<p class="warning">{escape(text)}</p>')

    def code(self, text: str) -> None:
        self._parts.append(_element("pre", text))

    def table(self, header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
        """A float is shown to 5 digits."""
        lines = ["".join(_element("th", title) for title in header)]
        lines += ["".join(_element("td", _cell(cell)) for cell in row) for row in rows]
        self._parts.append("<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>")

    def figure(self, figure: Figure, caption: str) -> None:
        picture = io.BytesIO()
        with warnings.catch_warnings():
            # A name in a script that the font lacks is still readable in the page's text.
            warnings.filterwarnings("ignore", "Glyph .* missing from", UserWarning)
            figure.savefig(picture, format="png", dpi=110)
        source = "data:image/png;base64," + base64.b64encode(picture.getvalue()).decode()
        image = f'<img src="{source}" alt="{escape(caption)}">'
        self._parts.append(f"<figure>{image}{_element('figcaption', caption)}</figure>")

    def html(self) -> str:
        return _OPENING + _HEAD + "\n".join(self._parts) + "\n</html>\n"

    def write(self, path: Path) -> None:
        write_atomically(path, self.html().encode(errors="replace"))


def panels(count: int, columns: int = 2) -> tuple[Figure, list[Axes]]:
    """A figure with this many plots. Pass users' names through `label`."""
    columns = min(count, columns)
    rows = -(-count // columns)
    figure = Figure(figsize=(_INCHES[0] * columns, _INCHES[1] * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def label(name: str, units: str = "") -> str:
    """For a title or an axis, where matplotlib would read dollar signs as mathematics."""
    return (f"{name} ({units})" if units else name).replace("$", r"\$")


def unrelated_report(path: Path) -> str | None:
    """For `check_output`."""
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(_OPENING)) == _OPENING.encode():
                return None
    return "something other than a report from fieldcast"


def _element(tag: str, text: str) -> str:
    return f"<{tag}>{escape(text)}</{tag}>"


def _cell(cell: Cell) -> str:
    if cell is None:
        return ""
    return f"{cell:.5g}" if isinstance(cell, float) else str(cell)
