"""A stand-in for a GPU, on which `pytest --simulate-gpu -m cuda` runs the GPU's code on a CPU.

It refuses what CUDA refuses: tensors of two devices in one operation, and waiting for a value
while a graph is captured. Triton's interpreter runs the kernels. It has no streams that race, no
limit on memory and none of cuBLAS's or cuDNN's rounding, and it says nothing of speed.
"""

import threading
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
from torch.utils._python_dispatch import _disable_current_modes

from data_gen.capture import capturing
from tests.simulated_gpu import recording
from tests.simulated_gpu.placement import GPU, Gradients, Placement, on_gpu, tensors_in


class Stream:
    """Its work is done as it is queued. It is its own event too."""

    device = GPU

    def __init__(self, *args, **kwargs):
        pass

    def synchronize(self, *args):
        recording.refuse("synchronize")

    def wait_stream(self, other):
        pass

    def record_event(self):
        return self

    def query(self):
        return True


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.place = torch.device(device)
        return generator

    @property
    def device(self):
        return self.place


def install(capability):
    """For the rest of this process, in this thread and in those that start later."""
    replacements = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "current_device": lambda: GPU.index,
        "set_device": lambda device: None,
        "get_device_name": lambda device=None: "simulated GPU",
        "get_device_capability": lambda device=None: capability,
        "get_device_properties": lambda device=None: SimpleNamespace(total_memory=2**33),
        "is_current_stream_capturing": lambda: bool(recording.capture()),
        "graph_pool_handle": lambda: (0, 0),
        "CUDAGraph": partial(recording.Graph, on_gpu),
        "graph": lambda graph: capturing(graph, (0, 0)),
        "synchronize": Stream().synchronize,
        "_lazy_init": lambda: None,
        **dict.fromkeys(("Stream", "current_stream"), Stream),
        **dict.fromkeys(("stream", "device", "device_of"), nullcontext),
    }
    vars(torch.cuda).update(replacements)
    torch.Generator = Generator
    _wrap(torch.autocast, "__init__", _autocast)
    _wrap(torch.autograd, "_engine_run_backward", _backward)
    _wrap(threading.Thread, "_bootstrap_inner", _thread)
    _interpret_kernels()
    Placement().__enter__()


def _wrap(owner, name, wrapper):
    plain = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: wrapper(plain, *args, **kwargs))


def _autocast(plain, self, device_type, *args, **kwargs):
    plain(self, "cpu", *args, **kwargs)


def _backward(plain, *args, **kwargs):
    with Placement(), Gradients():
        return plain(*args, **kwargs)


def _thread(plain, thread):
    with Placement():
        plain(thread)


def _interpret_kernels():
    import triton
    from triton.runtime.interpreter import GridExecutor

    lock = threading.Lock()  # The interpreter's state is global.

    def launch(plain, *args, **kwargs):
        def run():
            with lock, _disable_current_modes(), torch.inference_mode(), np.errstate(all="ignore"):
                plain(*args, **kwargs)

        with torch._C.DisableTorchFunction():
            if not all(map(on_gpu, tensors_in((args, kwargs)))):
                raise ValueError("Pointer argument cannot be accessed from Triton (cpu tensor?)")
            if graph := recording.capture():
                graph.work.append((run, (), {}, None))
            run()

    _wrap(GridExecutor, "__call__", launch)
    triton.runtime.driver.set_active(SimpleNamespace(get_current_target=lambda: None))
