"""Architectures by name. A new one is one file and one row."""

from data_gen.settings import Registry
from models.architectures.base import Architecture

ARCHITECTURES: Registry[type[Architecture]] = Registry(
    "architecture",
    {
        "fno": "models.architectures.fno:FNO",
        "pod": "models.architectures.pod.model:POD",
        "mesh-fno": "models.architectures.mesh_fno.model:MeshFNO",
        "hybrid": "models.architectures.hybrid:Hybrid",
        "xd": "models.architectures.xd.network:XD",
        "cnn": "models.architectures.xd.cnn:CNN",
        "hyper-lr-pinn": "models.architectures.pinn.hyper_lr:HyperLRPINN",
        "pinn": "models.architectures.pinn.plain:PINN",
        "terms": "models.architectures.terms:Terms",
        "neuraloperator": "models.architectures.neuraloperator:NeuralOperator",
    },
)
