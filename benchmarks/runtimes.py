"""Other runtimes

Why the CPU has kernels of its own. The model of the first table, on one field at a time: as plain
torch modules, exported to ONNX Runtime, through `torch.compile`, which needs a C++ compiler, and
in the engine. *New grid* is the time to the first answer on a grid not seen before, including any
export or compilation.
"""

import os
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import onnxruntime
import torch

from benchmarks.harness import Row, Run, median_seconds
from benchmarks.peer import peer_bundle
from data_gen.signature import Array
from models.bundles.bundle import Bundle
from models.engine import Engine
from models.workflows.exporting import export

SECONDS = {"cpu": 90}
SIZES = (64, 256)


def measure(run: Run) -> Iterator[Row]:
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(run.folder / "inductor")
    bundle = Bundle.load(peer_bundle(run.folder))
    plain, engine = bundle.surrogate, Engine(bundle.surrogate, "cpu")

    @torch.inference_mode()
    def through(network: Callable[[torch.Tensor], torch.Tensor], x: Array) -> Array:
        inputs = {"x": torch.from_numpy(x)}
        return plain.decode(network(plain.encode(inputs)), {})["y"].numpy()

    def onnx(x: Array) -> Callable[[], Array]:
        export(bundle, path := run.folder / f"{x.shape[1]}.onnx", x.shape[1:])
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        session = onnxruntime.InferenceSession(path, options)
        return lambda: session.run(None, {"x": x})[0]

    makers: dict[str, Callable[[Array], Callable[[], Array]]] = {
        "Plain torch": lambda x: partial(through, plain.network, x),
        "ONNX Runtime": onnx,
        "`torch.compile`": lambda x: partial(through, _compiled(plain.network, x), x),
        "The engine": lambda x: lambda: engine.predict({"x": x})["y"],
    }
    for name, make in makers.items():
        row: Row = {"Runtime": name}
        for size in SIZES:
            x = np.random.default_rng(0).standard_normal((1, size, size), np.float32)
            began = time.perf_counter()
            answer = (predict := make(x))()
            first, expected = time.perf_counter() - began, through(plain.network, x)
            if not np.linalg.norm(answer - expected) < 1e-5 * np.linalg.norm(expected):
                raise AssertionError(f"{name} gives another answer")
            # Each has its own spinning threads, so they cannot fairly take turns.
            seconds = median_seconds({name: predict}, run.seconds / 90, run.device)[name]
            row[f"{size}² (ms)"] = 1e3 * seconds
        yield row | {"New grid (s)": first}


def _compiled(network: torch.nn.Module, x: Array) -> Callable[[torch.Tensor], torch.Tensor]:
    """One whole graph, with this grid's transform matrices as constants."""
    example = torch.zeros(*x.shape, network.lift.layers[0].in_features)
    return torch.compile(torch.export.export(network, (example,)).module(), dynamic=False)
