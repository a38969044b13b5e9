"""The folder that a command saves a model in: its lock, and what may be replaced there."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from data_gen.files import check_output, sole_writer
from data_gen.signature import Signature
from models.bundles.history import current_manifest
from models.bundles.stored import MANIFEST


@dataclass(frozen=True)
class Destination:
    """A locked folder, from `writing_bundle`. `Bundle.save` takes one."""

    folder: Path
    overwrite: bool

    def check(self, signature: Signature, equation: str | None = None) -> None:
        """Refuse to take an unrelated model's place. Call it before the work; saving does too."""
        check_output(self.folder, self.overwrite, lambda at: _unrelated(at, signature, equation))


@contextmanager
def writing_bundle(folder: Path, overwrite: bool = False) -> Iterator[Destination]:
    """Lock `folder` for a whole command. One that changes a model must load it under the lock."""
    with sole_writer(folder, folder=True):
        yield Destination(folder, overwrite)


def _unrelated(folder: Path, signature: Signature, equation: str | None) -> str | None:
    """What `folder` holds, if it is not a model of the same problem.

    Retraining may change the architecture, the grid, the steps and some of the inputs. Other files
    are no obstacle, since saving touches none.
    """
    if not (folder / MANIFEST).exists():
        return None
    current = current_manifest(folder)
    if current is None:
        return f"a {MANIFEST} that is another program's, damaged, or from a later release"
    old, old_equation = current.manifest.signature, current.manifest.equation
    same_equation = old_equation is None or equation in (None, old_equation.name)
    shares_an_input = {v.name for v in old.inputs} & {v.name for v in signature.inputs}
    if same_equation and shares_an_input and _same_outputs(old, signature):
        return None
    inputs, outputs = (", ".join(v.name for v in side) for side in (old.inputs, old.outputs))
    of_equation = f" of {old_equation.name}" if old_equation else ""
    grid = f" on {' × '.join(map(str, old.grid))} nodes" if old.grid else ""
    return f"another model{of_equation} ({inputs} -> {outputs}{grid})"


def _same_outputs(old: Signature, new: Signature) -> bool:
    # A rollout's components may be frames, and their number is a choice made in training.
    in_time = old.rollout is not None or new.rollout is not None
    first, second = (
        (s.geometry, len(s.space), {v.name: () if in_time else s.components(v) for v in s.outputs})
        for s in (old, new)
    )
    return first == second
