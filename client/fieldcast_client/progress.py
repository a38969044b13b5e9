"""A one-line progress bar on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Report = Callable[[int, int], None]
Progress = bool | Report | None
"""True or False shows or hides the bar. None shows it in a terminal or a notebook once a call has
taken half a second. A function is called with (done, total) instead."""

WIDTH = 24


class Bar:
    def __init__(self, label: str, unit: str, delay: float) -> None:
        self.label = label
        self.unit = unit
        self.started = time.monotonic()
        self.next_draw = self.started + delay
        self.drawn = False

    def __call__(self, done: int, total: int) -> None:
        now = time.monotonic()
        if now < self.next_draw and not (self.drawn and done == total):
            return
        self.next_draw, self.drawn = now + 0.1, True
        filled = WIDTH * done // max(total, 1)
        elapsed = now - self.started
        timing = f"{elapsed:.0f} s"
        if 0 < done < total:
            timing = f"{elapsed * (total - done) / done:.0f} s left"
        bar = "#" * filled + "-" * (WIDTH - filled)
        line = f"\r{self.label} [{bar}] {done:,}/{total:,} {self.unit}, {timing:<12}"
        print(line, end="", file=sys.stderr, flush=True)


@contextmanager
def reporting(progress: Progress, label: str, unit: str = "samples") -> Iterator[Report]:
    watched = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    if callable(progress):
        yield progress
    elif progress or (progress is None and watched):
        bar = Bar(label, unit, delay=0.0 if progress else 0.5)
        try:
            yield bar
        finally:
            if bar.drawn:
                print(file=sys.stderr)
    else:
        yield lambda done, total: None
