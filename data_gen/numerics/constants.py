"""One bounded cache for tensors that depend only on a grid, such as transform matrices."""

import functools
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

MAX_BYTES = 2**26
MAX_ENTRIES = 512

P = ParamSpec("P")
T = TypeVar("T")

_entries: OrderedDict[Any, tuple[Any, int]] = OrderedDict()
_lock = threading.Lock()
_local = threading.local()


def constant(build: Callable[P, T]) -> Callable[P, T]:
    """Cache `build` by its hashable arguments. Callers must not write to the result."""

    @functools.wraps(build)
    def cached(*args: P.args, **kwargs: P.kwargs) -> T:
        key = (build, args, tuple(kwargs.items()))
        with _lock:
            entry = _entries.get(key)
            if entry is not None:
                _entries.move_to_end(key)
        if entry is None:
            # Plain tensors, so that a value first built while serving or exporting can also train.
            with _disable_current_modes(), torch.inference_mode(False), torch.no_grad():
                value = build(*args, **kwargs)
            entry = (value, sum(getattr(leaf, "nbytes", 0) for leaf in tree_leaves(value)))
            _store(key, entry)
        held = getattr(_local, "held", None)
        if held is not None:
            held.append(entry[0])
        return entry[0]

    return cached


def _store(key: Any, entry: tuple[Any, int]) -> None:
    with _lock:
        _entries[key] = entry
        total = sum(size for _, size in _entries.values())
        while len(_entries) > 1 and (total > MAX_BYTES or len(_entries) > MAX_ENTRIES):
            total -= _entries.popitem(last=False)[1][1]


@contextmanager
def holding() -> Iterator[list[Any]]:
    """Collect the constants that this thread uses.

    A CUDA graph keeps only their addresses, so its owner must keep this list while it lives.
    """
    outer = getattr(_local, "held", None)
    _local.held = held = list[Any]()
    try:
        yield held
    finally:
        _local.held = outer
