"""CUDA graphs: a replay repeats the captured operations on the same tensors, and no Python."""

import threading
import warnings

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
WAITING = {
    *(aten._linalg_check_errors, aten._linalg_eigh, aten._linalg_svd, aten.linalg_eig),
    *(aten.linalg_lstsq, aten.linalg_matrix_exp, aten.linalg_pinv),
}
"""These read a result on the host, though torch's tags do not say so."""
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_local = threading.local()


def capture():
    """The graph that this thread is capturing, if any."""
    return getattr(_local, "graph", None)


def refuse(what):
    if capture():
        raise RuntimeError(f"CUDA error: {what} is not permitted when stream is capturing")


def _waits(func, args):
    if func.overloadpacket in INDEXING:
        masked = any(each is not None and each.dtype == torch.bool for each in args[1])
        return masked and not (len(args) > 2 and len(args[1]) == 1 and args[2].numel() == 1)
    tags = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
    return func.overloadpacket in WAITING or bool(tags & set(func.tags))


def _alias(tensor):
    """Unlike the tensor itself, this keeps its shape and its place on no tape."""
    return tensor.detach()


class Graph(TorchDispatchMode):
    def __init__(self, on_gpu):
        super().__init__()
        self.on_gpu = on_gpu
        self.work = []
        self.before = []

    def register_generator_state(self, generator):
        pass

    def capture_begin(self, pool=None, capture_error_mode="global"):
        _local.graph = self
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)
        _local.graph = None
        # A real capture runs nothing.
        with torch.inference_mode(), torch._C.DisableTorchFunction():
            while self.before:
                tensor, values = self.before.pop()
                tensor.copy_(values)
        if not self.work:
            warnings.warn("The CUDA Graph is empty.", stacklevel=1)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunction():
            with self:  # In inference mode, composite operations arrive whole.
                parts = func.decompose(*args, **kwargs)
            if parts is not NotImplemented:
                return parts
            given = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
            if _waits(func, args) and any(map(self.on_gpu, given)):
                refuse(func)
            for value, parameter in zip(args, func._schema.arguments, strict=False):
                if parameter.is_write and torch.Tag.inplace_view not in func.tags:
                    self.before += [(_alias(x), x.clone()) for x in tree_leaves(value)]
            result = func(*args, **kwargs)
            if not (func.is_view or torch.Tag.inplace_view in func.tags):
                self.work.append(
                    (func, *tree_map_only(torch.Tensor, _alias, (args, kwargs, result)))
                )
            return result

    def replay(self):
        with (
            _disable_current_modes(),
            torch._C.DisableTorchFunction(),
            torch.inference_mode(),
            torch.autocast("cpu", enabled=False),
        ):
            for func, args, kwargs, kept in self.work:
                results = func(*args, **kwargs)
                for old, new in zip(tree_leaves(kept), tree_leaves(results), strict=True):
                    if isinstance(old, torch.Tensor) and old is not new:
                        old.copy_(new)
