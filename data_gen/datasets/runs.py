"""Finds the samples that are not independent of each other, whether or not the file says so."""

from dataclasses import dataclass

import numpy as np
import scipy

from data_gen.datasets.dataset import Dataset, Subset
from data_gen.datasets.fingerprints import SLACK, Fingerprints, Sketches, first_alike
from data_gen.numerics.mesh_geometry.description import CELL, CELLS, NODE, has_graph
from data_gen.numerics.particles.description import PARTICLE
from data_gen.signature import Array, Signature, Variable
from data_gen.units import conversion

NEAR = 0.1
"""A near copy lies within this share of the samples' spread, and of its own size."""
GAP = 5.0
"""The next sample is this many times further off. The points of a dense sweep are no copies."""
MAX_COPIES = 64
CLOCKS = {"t", "time", "step", "frame", "iteration"}
"""Names of scalars that tell a run's snapshots apart."""
FEW_RUNS, MANY_RUNS = 5, 30
"""Between these, shared parameters may be a few levels, so the samples must also look alike."""


@dataclass(frozen=True)
class Runs:
    labels: Array
    """Each sample's run."""
    copies: Array
    """Equal for duplicates and near copies, which belong together even within one long record."""
    times: Array
    """Sorting a run's samples by this, stably, puts them in the order of time."""
    successions: Array
    """[2, pairs]: a frame of the first sample's output is an input of the second."""

    @property
    def count(self) -> int:
        return int(self.labels.max()) + 1


class InRuns(Subset):
    """Chosen samples, whose `group` is the run that was found for them."""

    def __init__(self, parent: Dataset, indices: Array, runs: Runs) -> None:
        super().__init__(parent, indices)
        self.labels = runs.labels[self.indices]

    def group(self, index: int) -> int:
        return int(self.labels[index])


def find_runs(data: Dataset, sketches: Sketches) -> Runs:
    count = len(data)
    declared = first_alike(np.array([data.group(index) for index in range(count)]))
    copies = _components(count, _linked(sketches.originals), _near_copies(sketches))
    successions = _successions(sketches)
    shared = _sharing_parameters(data.signature, sketches)
    labels = _components(count, successions, *map(_linked, (declared, first_alike(copies), shared)))
    # Windows that the file declares are in order already.
    times = np.where(np.bincount(declared)[declared] > 1, 0, _depths(count, successions))
    return Runs(labels, copies, times[sketches.originals], successions)


def _near_copies(sketches: Sketches) -> Array:
    """Pairs from tight clusters that stand well apart from all other samples."""
    distinct = np.unique(sketches.originals)
    prints = Fingerprints.of(sketches)
    points = prints.points[distinct]
    sizes = [np.linalg.norm(x, axis=1) / prints.spreads[n] for n, x in sketches.projections.items()]
    reach = NEAR * np.minimum(1, np.max(sizes, 0)[distinct])
    tree = scipy.spatial.KDTree(points)
    candidates = np.flatnonzero(tree.query(points, [2], distance_upper_bound=NEAR)[0][:, 0] < reach)
    most = min(MAX_COPIES, len(points) // 3)
    pairs = [np.empty((2, 0), int)]
    for start in range(0, len(candidates) if most else 0, 4096):
        block = candidates[start : start + 4096]
        distances, others = tree.query(
            points[block], most + 2, SLACK, distance_upper_bound=GAP * NEAR
        )
        inner, outer = distances[:, :-1], distances[:, 1:]
        edges = (inner < reach[block, None]) & (outer > GAP * inner)
        # Everything up to the last such gap is in the cluster.
        rows, columns = np.nonzero(edges[:, ::-1].cumsum(1)[:, ::-1])
        pairs.append(np.stack([block[rows], others[rows, columns]]))
    return distinct[np.concatenate(pairs, 1)]


def _successions(sketches: Sketches) -> Array:
    given, produced = sketches.given, sketches.produced
    order = np.argsort(given.hashes)
    sorted_hashes = given.hashes[order]
    starts, stops = (sorted_hashes.searchsorted(produced.hashes, s) for s in ("left", "right"))
    counts = stops - starts
    matches = np.arange(counts.sum()) + np.repeat(starts - (counts.cumsum() - counts), counts)
    pairs = np.stack([np.repeat(produced.samples, counts), given.samples[order[matches]]])
    return pairs[:, pairs[0] != pairs[1]]


def _sharing_parameters(signature: Signature, sketches: Sketches) -> Array:
    """For each sample, the first with the same values of all the inputs that tend to repeat."""
    alone = np.arange(len(sketches.originals))
    distinct = np.unique(sketches.originals)
    clocks = {v.name for v in signature.inputs if _is_clock(v)}
    # Meshes of different shapes often share their connectivity, and runs their materials.
    shared = (v for v in signature.inputs if v.indexes or v.choices or v.axes == (PARTICLE,))
    passed_over = clocks | {v.name for v in shared}
    # A mark at node 3 is another value in each network.
    hashes = sketches.hashes | {
        v.name: sketches.hashes[v.name] + sketches.hashes[CELLS]
        for v in signature.inputs
        if has_graph(signature) and {NODE, CELL} & set(v.axes) and not v.locates
    }
    repeating = [
        name
        for name, own in hashes.items()
        if name not in passed_over and 1.5 * len(np.unique(own)) <= len(distinct)
    ]
    if not repeating:
        return alone
    firsts = first_alike(np.stack([hashes[name] for name in repeating], 1))
    count = len(np.unique(firsts))
    if count < FEW_RUNS:
        return alone
    others = (
        x for name, x in sketches.projections.items() if name not in {*repeating, *passed_over}
    )
    if count >= MANY_RUNS or clocks or any(_alike(x[distinct], firsts[distinct]) for x in others):
        return firsts
    return alone


def _is_clock(variable: Variable) -> bool:
    """`T` is a temperature unless its units say otherwise, and `t` in millimetres a thickness."""
    named = variable.name.lower() in CLOCKS and (variable.name != "T" or bool(variable.units))
    return named and not variable.axes and conversion(variable.units, "s") is not None


def _alike(points: Array, labels: Array) -> bool:
    """Whether points differ far more between labels than within them, by Fisher's ratio."""
    _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    means = np.stack([np.bincount(labels, column) for column in points.T], 1) / sizes[:, None]
    between = (sizes[:, None] * (means - points.mean(0)) ** 2).sum()
    within = ((points - means[labels]) ** 2).sum()
    return bool(between * (len(points) - len(sizes)) > 3 * within * (len(sizes) - 1))


def _depths(count: int, successions: Array) -> Array:
    """How many samples lead up to each, which orders a record that was shuffled."""
    firsts = np.setdiff1d(successions[0], successions[1])
    if not len(firsts):
        return np.zeros(count)
    graph = _graph(count, successions)
    return scipy.sparse.csgraph.dijkstra(graph, indices=firsts, unweighted=True, min_only=True)


def _linked(firsts: Array) -> Array:
    return np.stack([np.arange(len(firsts)), firsts])


def _components(count: int, *pairs: Array) -> Array:
    graph = _graph(count, np.concatenate(pairs, 1))
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1]


def _graph(count: int, pairs: Array) -> Array:
    ends = tuple(pairs.astype(np.int32))
    return scipy.sparse.csr_array((np.ones(pairs.shape[1]), ends), (count, count))
