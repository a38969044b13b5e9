"""The progress bar that long commands share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[..., None]]:
    """Yields `report(fraction, note="", label=label)`; each label gets a bar on standard error."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.fields[note]}", markup=False),
    )
    console = Console(stderr=True)
    # It leaves nothing behind, so that a result or an error is all that stays on the screen.
    shown = console.is_terminal
    with Progress(*columns, console=console, transient=True, disable=not shown) as bars:
        tasks = {}

        def report(fraction: float, note: str = "", label: str = label) -> None:
            if label not in tasks:
                tasks[label] = bars.add_task(label, total=1.0, note="")
            bars.update(tasks[label], completed=fraction, note=note)

        yield report
