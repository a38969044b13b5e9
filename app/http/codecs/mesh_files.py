"""A mesh file as the body of a request."""

import asyncio
from dataclasses import dataclass

from data_gen.errors import InputError
from data_gen.mesh_files.kinds import Kind
from data_gen.numerics.mesh_geometry.description import CELL, has_mesh
from data_gen.signature import Arrays, Signature


@dataclass(frozen=True)
class MeshBody:
    kind: Kind
    arrays: Arrays

    @classmethod
    async def parse(cls, body: bytes | bytearray, kind: Kind, unpacked: int) -> "MeshBody":
        from data_gen.mesh_files.isolation import parse_apart

        return cls(kind, await asyncio.wrap_future(parse_apart(body, kind, unpacked)))

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())

    def inputs(self, signature: Signature) -> Arrays:
        """One sample, with no sample axis. The scalars that the file lacks are left out."""
        from data_gen.formats import open_parsed_mesh

        if not has_mesh(signature):
            raise InputError("body", "a mesh", "JSON, npy or npz, as this model takes no mesh")
        dataset = open_parsed_mesh(self.kind, self.arrays, signature)
        assert dataset.meshes is not None
        if dataset.meshes.is_split(0) and any(CELL in v.axes for v in signature.outputs):
            remedy = "Submit the file as a job, which answers on its own cells."
            raise InputError("body", "cells that must be split", "cells like the model's", remedy)
        return {name: values[0] for name, values in dataset.read(0, 1).items()}
