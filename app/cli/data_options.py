"""The flags that say how to read a data file. Nothing heavy may be imported here."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from app.cli.loading import lasting_imports
from app.cli.options import split_names
from data_gen.errors import InputError

if TYPE_CHECKING:
    from data_gen.formats import Layout

Command = Callable[..., None]
Data = Annotated[
    list[Path], typer.Argument(metavar="DATA...", help="Data files, or folders or zips of runs.")
]


def _flag(name: str, kind: Any, metavar: str, text: str) -> inspect.Parameter:
    option = typer.Option(f"--{name}", metavar=metavar, help=text, show_default=False)
    annotation = Annotated[kind | None, option]
    keyword = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(f"layout_{name}", keyword, default=None, annotation=annotation)


_FLAGS = (
    _flag("inputs", str, "A,B", "The input arrays. NAME=ARRAY gives one another name."),
    _flag("outputs", str, "U,V", "The output arrays."),
    _flag("axes", list[str], "[ARRAY=]AXES", "Such as u=sample,x,y,time; may be repeated."),
    _flag("periodic", str, "X,Y", "The periodic axes, or none. By default, told from the data."),
    _flag("ignore", str, "A,B", "Arrays or attributes to pass over."),
    _flag("value", list[str], "NAME=VALUE", "A number or choice for all samples; may be repeated."),
    _flag("start", int, "N", "Begin this many frames into each trajectory."),
    _flag("table", Path, "FILE.csv", "Inputs of each run, whose name is in the first column."),
    _flag("fill", str, "N,M", "Numbers that mark an absent value, such as -9999, or none."),
    _flag("gaps", str, "A,B", "Arrays in which any NaN marks an absent value."),
    _flag("points", str, "A|X,Y", "A mesh's nodes: one array, or one for each coordinate."),
    _flag("cells", str, "A", "A mesh's cells, as rows of node numbers."),
    _flag("history", int, "H", "For a log or sensors: the past rows that the model takes."),
    _flag("horizon", int, "K", "For sensors: the rows that the model forecasts."),
    _flag("time", str, "COLUMN", "The times of a log or of sensors."),
    _flag("sensor", str, "COLUMN", "The sensors' names, in a table with a row for each reading."),
    _flag("graph", Path, "FILE.csv", "The sensors' links or coordinates."),
)
_AS_TYPED = ("cells", "table", "start", "history", "horizon", "time", "sensor", "graph")


def with_layout(command: Command | None = None, *, steps: bool = True) -> Any:
    """Offer the data flags in place of a command's `layout` parameter.

    `steps=False` is for a command with a `--steps` of its own; ours is then `--frames`.
    """
    if command is None:
        return functools.partial(with_layout, steps=steps)
    length = _flag("steps" if steps else "frames", int, "N", "The number of frames that follow.")
    flags = (*_FLAGS, length)

    @functools.wraps(command)
    def wrapped(**given: Any) -> None:
        values = {flag.name.removeprefix("layout_"): given.pop(flag.name) for flag in flags}
        command(layout=_layout(values), **given)

    own = [p for p in inspect.signature(command).parameters.values() if p.name != "layout"]
    wrapped.__signature__ = inspect.Signature([*own, *flags])  # type: ignore[attr-defined]
    wrapped.__annotations__ = {p.name: p.annotation for p in (*own, *flags)}
    return wrapped


def _layout(flags: dict[str, Any]) -> "Layout":
    with lasting_imports():
        from data_gen.formats import Layout

    values = []
    for entry in flags["value"] or ():
        name, _, value = (part.strip() for part in entry.partition("="))
        if not value:
            raise InputError("--value", repr(entry), "NAME=NUMBER")
        values.append((name, value))
    periodic = [name for name in split_names(flags["periodic"]) if name != "none"]
    fill = [number for number in split_names(flags["fill"]) if number != "none"]
    return Layout.parse(
        {
            **{name: split_names(flags[name]) for name in ("inputs", "outputs", "ignore", "gaps")},
            "axes": flags["axes"] or (),
            "periodic": None if flags["periodic"] is None else periodic,
            "values": values,
            "fill": None if flags["fill"] is None else fill,
            "points": split_names(flags["points"]),
            **{name: flags[name] for name in _AS_TYPED},
            "steps": flags.get("steps", flags.get("frames")),
        }
    )


def parse_grid(flag: str, text: str | None) -> list[int] | None:
    """Sizes typed as 85,85 or 85x85."""
    try:
        return None if text is None else [int(size) for size in text.replace("x", ",").split(",")]
    except ValueError:
        raise InputError(flag, repr(text), "whole numbers, as in 85,85") from None
