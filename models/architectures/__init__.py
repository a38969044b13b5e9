"""Architectures by name. A new one is one file and one row."""

from data_gen.settings import Registry
from models.architectures.base import Architecture

ARCHITECTURES: Registry[type[Architecture]] = Registry(
    "architecture",
    {
        "fno": "models.architectures.fno:FNO",
        "pod": "models.architectures.pod.model:POD",
        "mesh-fno": "models.architectures.mesh_fno.model:MeshFNO",
        "gcde": "models.architectures.graph.gcde:GCDE",
        "gread": "models.architectures.graph.gread:GREAD",
        "panda": "models.architectures.graph.panda:PANDA",
        "attention": "models.architectures.graph.attention:Attention",
        "node": "models.architectures.series.node:NODE",
        "ncde": "models.architectures.series.ncde:NCDE",
        "reservoir": "models.architectures.series.reservoir:Reservoir",
        "mtgnn": "models.architectures.series.mtgnn:MTGNN",
        "stg-ncde": "models.architectures.series.stg_ncde:STGNCDE",
        "gcde-gru": "models.architectures.series.gcde_gru:GCDEGRU",
        "gns": "models.architectures.particles.gns:GNS",
        "hybrid": "models.architectures.hybrid:Hybrid",
        "transport": "models.architectures.transport:Transport",
        "xd": "models.architectures.xd.network:XD",
        "cnn": "models.architectures.xd.cnn:CNN",
        "hyper-lr-pinn": "models.architectures.pinn.hyper_lr:HyperLRPINN",
        "pinn": "models.architectures.pinn.plain:PINN",
        "terms": "models.architectures.terms:Terms",
        "neuraloperator": "models.architectures.neuraloperator:NeuralOperator",
    },
)
