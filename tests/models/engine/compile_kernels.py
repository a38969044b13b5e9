"""Compiles every Triton kernel for an H100, with no GPU, and prints each one's name."""

from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from data_gen.numerics import vorticity
from data_gen.numerics.etdrk4 import step_weights
from models.architectures.neuraloperator import NeuralOperator
from models.architectures.xd.kernels import Mix
from models.bundles.bundle import SHIPPED, Bundle
from models.engine.gpu.network import TritonNetwork
from models.engine.gpu.plans import tunings

triton.runtime.driver.set_active(
    SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
    )
)
run = triton.JITFunction.run


def compile_only(kernel, *arguments, **options):
    compiled = run(kernel, *arguments, **options | {"warmup": True})
    if compiled.asm["cubin"] and compiled.metadata.enable_fp_fusion:
        print(compiled.name)


triton.JITFunction.run = compile_only

darcy = Bundle.load(SHIPPED / "darcy-fno").surrogate
library = NeuralOperator(
    width=16, layers=1, modes=(4, 3), stored_modes=(4, 3), lift=(16,), mlp=(8,), projection=(16,)
)
for surrogate, precision in ((darcy, "float16"), (library.build(darcy.signature, None), "float32")):
    with torch.no_grad():
        fused = TritonNetwork(surrogate.network, precision, tunings(32, 32)[0])
        fused(torch.zeros(1, 32, 32, surrogate.in_channels))

spectrum = torch.zeros(1, 2, 16, 16, requires_grad=True)
Mix.apply(spectrum, spectrum).sum().backward()

state = torch.zeros(1, 11, 11)
vorticity.fused_steps(16, 0.1, state, step_weights(state, 0.05, state.dtype), 1)
