"""An ordered map over threads or a Ray cluster that keeps a bounded number of items in flight."""

import itertools
import logging
import socket
import sys
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from importlib.util import find_spec
from typing import Any, TypeVar
from urllib.parse import urlsplit

import torch

from data_gen.equations.registry import MODULE_PREFIX
from data_gen.errors import FieldcastError, InputError
from data_gen.tensors import pick_device

RETRIES = 5
CONNECT_SECONDS = 5

Item = TypeVar("Item")
Result = TypeVar("Result")

_shipped: dict[str, Callable[[Any], Any]] = {}
"""In a worker: the function of the map that it last worked for."""


def ordered_map(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    address: str | None,
    *,
    gpu: bool = False,
) -> Iterator[Result]:
    """`map`, on the Ray cluster at `address`, or here if that is None.

    A lost worker's items are run again. Each worker process keeps its copy of `function`.
    """
    if address is None:
        yield from map(function, items)
        return
    ray = _connect(address)
    resource = "GPU" if gpu else "CPU"
    slots = int(ray.cluster_resources().get(resource, 0))
    if gpu and not slots:
        raise InputError("device", "cuda", "cpu, as the Ray cluster has no GPU")
    # A user's equation travels with the work, so that workers need not have its file.
    for name, module in list(sys.modules.items()):
        if name.startswith(MODULE_PREFIX):
            ray.cloudpickle.register_pickle_by_value(module)
    task = ray.remote(num_gpus=int(gpu), max_retries=RETRIES, max_calls=0)(_call)
    token, reference = uuid.uuid4().hex, ray.put(function)

    def submit(item: Item) -> Any:
        return task.remote(token, [reference], item)

    try:
        yield from _in_order(submit, ray.get, ray.cancel, items, 2 * max(1, slots))
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
    except ray.exceptions.RayError as error:
        reason = str(error).strip().splitlines()[0]
        raise FieldcastError(f"The Ray cluster could not finish the work: {reason}") from error


def threaded_map(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` with an item on each of torch's CPU threads, which beats sharing out small arrays."""
    threads = torch.get_num_threads()
    if threads == 1:
        yield from map(function, items)
        return
    try:
        with ThreadPoolExecutor(threads, initializer=_use_one_thread) as pool:

            def submit(item: Item) -> Future[Result]:
                return pool.submit(function, item)

            yield from _in_order(submit, Future.result, Future.cancel, items, 2 * threads)
    finally:
        torch.set_num_threads(threads)


def pick_worker_device(name: str, address: str | None) -> torch.device:
    """The device that `name` means here or, given an address, on the cluster's workers."""
    if address is None:
        return pick_device(name)
    if name not in ("auto", "cpu", "cuda"):
        raise InputError("device", repr(name), "auto, cpu or cuda, as Ray assigns the GPUs")
    if name == "auto":
        name = "cuda" if _connect(address).cluster_resources().get("GPU") else "cpu"
    return torch.device(name)


def _use_one_thread() -> None:
    torch.get_num_threads()  # A thread's first use of torch would otherwise undo the setting.
    torch.set_num_threads(1)


def _in_order(
    submit: Callable[[Item], Any],
    fetch: Callable[[Any], Result],
    cancel: Callable[[Any], object],
    items: Iterable[Item],
    window: int,
) -> Iterator[Result]:
    handles = map(submit, items)
    pending = deque(itertools.islice(handles, window))
    try:
        while pending:
            result = fetch(pending.popleft())
            pending.extend(itertools.islice(handles, 1))
            yield result
    finally:
        for handle in pending:
            cancel(handle)


def _call(token: str, reference: list[Any], item: Any) -> Any:
    import ray

    # Ray sends this function by value, so its own globals would not outlive the task.
    from data_gen.datasets.cluster import _shipped

    if token not in _shipped:
        _shipped.clear()
        _shipped[token] = ray.get(reference[0])
    return _shipped[token](item)


def _connect(address: str) -> Any:
    try:
        import ray
    except ImportError:
        raise FieldcastError("--ray needs Ray: install fieldcast with its [ray] extra.") from None
    if ray.is_initialized():
        return ray
    if address.startswith("ray://") and not find_spec("grpc"):
        raise FieldcastError(
            "A ray:// address needs Ray's client: pip install 'ray[client]'. On one of the"
            " cluster's own machines, give HOST:PORT or auto instead."
        )
    try:
        if address != "auto":
            # Ray itself would retry a wrong address for minutes.
            target = urlsplit(address if "://" in address else f"//{address}")
            if target.port is None:
                raise ValueError("no port")
            socket.create_connection((target.hostname, target.port), CONNECT_SECONDS).close()
        ray.init(address, logging_level=logging.ERROR)
    except (OSError, ValueError) as error:
        got = f"{address!r} ({str(error).splitlines()[0]})"
        raise InputError("--ray", got, "a running cluster's HOST:PORT, or auto") from error
    return ray
