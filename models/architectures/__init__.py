"""Architectures by name. A new one is one file and one row."""

from data_gen.settings import Registry
from models.architectures.base import Architecture

ARCHITECTURES: Registry[type[Architecture]] = Registry(
    "architecture",
    {
        "fno": "models.architectures.fno:FNO",
        "hybrid": "models.architectures.hybrid:Hybrid",
        "xd": "models.architectures.xd:XD",
        "cnn": "models.architectures.cnn:CNN",
        "hyper-lr-pinn": "models.architectures.hyper_lr_pinn:HyperLRPINN",
        "pinn": "models.architectures.pinn:PINN",
        "neuraloperator": "models.architectures.neuraloperator:NeuralOperator",
    },
)
