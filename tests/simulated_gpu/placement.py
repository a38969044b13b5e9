"""Which tensors count as the GPU's, and the mixtures of devices that CUDA refuses."""

from contextlib import nullcontext

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from tests.simulated_gpu import recording

GPU = torch.device("cuda", 0)
PROPERTIES = {"device": GPU, "is_cuda": True, "is_cpu": False}
MOVES = {"to", "cpu", "cuda", "type_as"}
MAY_MIX = {
    *("copy_", "expand_as", "view_as", "reshape_as", "backward", "grad"),
    *("_has_compatible_shallow_copy_type", "data", "_parse_to"),
}
NESTS = (tuple, list, dict)
UPLOADS = {"tensor", "as_tensor", "asarray", "new_tensor"}


def _holder(tensor):
    """Views share a storage, so that is what bears the mark."""
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor.untyped_storage() if tensor.layout == torch.strided else tensor


def on_gpu(tensor):
    return getattr(_holder(tensor), "on_gpu", False)


def mark(tensor):
    _holder(tensor).on_gpu = True
    return tensor


def tensors_in(tree):
    if isinstance(tree, torch.Tensor):
        return [tree]
    branches = tree.values() if isinstance(tree, dict) else tree
    return [x for b in branches for x in tensors_in(b)] if isinstance(tree, NESTS) else []


def _mark_new(results, given):
    old = {id(_holder(x)) for x in given}
    for result in tensors_in(results):
        if id(_holder(result)) not in old:
            mark(result)


class Placement(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = func.__name__
        if name in ("__get__", "__set__"):
            name = getattr(func.__self__, "__name__", "")
            if name in PROPERTIES and on_gpu(args[0]):
                return PROPERTIES[name]
        if name in MOVES:
            return _moved(name, *args, **kwargs)
        if func is torch.device or name == "_parse_to":
            return func(*args, **kwargs)
        given = tensors_in((args, kwargs))
        there = any(map(on_gpu, given))
        if there:
            _check(name, args, given)
        if kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        if kwargs.get("device") is not None:
            device = torch.device(kwargs["device"])
            there = device.type == "cuda"
            kwargs["device"] = "cpu" if there else device
        if (generator := kwargs.get("generator")) and there != (generator.device.type == "cuda"):
            raise RuntimeError(f"{name} got a generator of another device")
        # A graph holds only the GPU's work: what the host computes is not done again.
        with _disable_current_modes() if recording.capture() and not there else nullcontext():
            result = func(*args, **kwargs)
        if name in UPLOADS:
            source = args[name == "new_tensor"]
            if there != (isinstance(source, torch.Tensor) and on_gpu(source)):
                return _copied(result, there)
        if there:
            _mark_new(result, given)
        return result


def _moved(name, tensor, *args, **kwargs):
    there, dtype = name == "cuda", None
    if name in ("to", "type_as"):
        copy = kwargs.pop("copy", False)
        device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
        there = on_gpu(tensor) if device is None else device.type == "cuda"
        if args and isinstance(args[0], torch.Tensor):
            there = on_gpu(args[0])
        target = None if there else device
        result = tensor.to(target, dtype, copy=copy, memory_format=layout or torch.preserve_format)
    else:
        result = tensor
    if there != on_gpu(tensor):
        return _copied(result, there)
    return mark(result) if there else result


def _copied(tensor, there):
    recording.refuse("a copy between the host and the GPU")
    copy = tensor.clone()
    _holder(copy).on_gpu = there
    if copy.requires_grad:
        copy.grad_fn.register_hook(lambda sent, _: (_copied(sent[0], not there),))
    return copy


def _check(name, args, given):
    if name in ("numpy", "__array__"):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")
    if name == "tolist":
        recording.refuse(name)
    here = [x for x in given if not on_gpu(x)]
    if name in ("__getitem__", "__setitem__") and on_gpu(args[0]):
        index = args[1] if isinstance(args[1], tuple) else (args[1],)
        if any(x.ndim for x in here) or any(isinstance(each, list) for each in index):
            recording.refuse("an index or a value from the host")
        by_tensor = any(isinstance(each, list | torch.Tensor) for each in index)
        here = [x for x in tensors_in(args[2:]) if by_tensor and not on_gpu(x)]
    if name == "copy_" and here:
        recording.refuse("a copy between the host and the GPU")
    if name in MAY_MIX or not here:
        return
    # A number on the host may join a kernel's arguments, but not receive its result.
    writes = (name.endswith("_") and not name.endswith("__")) or name.startswith("__i")
    if any(x.ndim for x in here) or name in ("cat", "stack") or (writes and here[0] is args[0]):
        raise RuntimeError(f"{name} expected all tensors on one device, but found cuda:0 and cpu")


class Gradients(TorchDispatchMode):
    """A backward pass works below Python, so what it makes on the GPU is marked here."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            result = func(*args, **(kwargs or {}))
            if any(map(on_gpu, tensors_in((args, kwargs)))):
                for tensor in tensors_in(result):
                    mark(tensor)
        return result
