"""Lets whoever started a long computation pause or stop it between its steps."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_check: ContextVar[Callable[[], None] | None] = ContextVar("check", default=None)


class Stopped(BaseException):
    """The answer is no longer wanted, or its time has run out.

    Like `KeyboardInterrupt` it is no `Exception`, so no solver takes it for a failure and retries.
    """


@contextmanager
def supervised(check: Callable[[], None]) -> Iterator[None]:
    """Call `check` wherever this thread allows an interruption. It may wait, or raise `Stopped`."""
    token = _check.set(check)
    try:
        yield
    finally:
        _check.reset(token)


def allow_interruption() -> None:
    """Solvers call this between steps, a few tenths of a second apart at most."""
    if (check := _check.get()) is not None:
        check()
