"""One call at a time

What a sampler or an optimiser waits for: milliseconds for a model's example, with its error bound.
*In process* is `Predictor.predict`; *HTTP* is an npz request on an open socket; the rest go through
the Python client. A derivative's time includes the bound that decides whether to trust it.
*Autograd* is the same gradient from the plain model, in process and with no bound.
"""

from collections.abc import Callable, Iterator
from functools import partial

import fieldcast_client
from fieldcast_client.arrays import NPZ, encode

from benchmarks.clients import Client, Target
from benchmarks.harness import Row, Run, median_seconds
from benchmarks.traffic import running_server
from data_gen.numerics.mesh_geometry.description import is_geometry
from data_gen.validation import check_batch
from models.bundles.bundle import SHIPPED, Bundle, bundle_folders
from models.inference.derivatives import differentiate
from models.inference.predictor import Predictor
from models.training.metrics import relative_errors

SECONDS = {"cpu": 240, "cuda": 30}
MODELS = tuple(bundle_folders(SHIPPED))


def measure(run: Run) -> Iterator[Row]:
    with (
        running_server(run.folder, f"--device={run.device}") as server,
        fieldcast_client.Client(server.url) as client,
    ):
        for name in MODELS:
            predictor = Predictor(Bundle.load(SHIPPED / name), run.device)
            if all(map(is_geometry, predictor.signature.inputs)):  # A mesh has no derivative.
                continue
            with Client(server.port) as bare:
                times = _times(predictor, client.model(name), bare, run)
            row: Row = {"Model": name} | {column: 1e3 * each for column, each in times.items()}
            yield row | {"`vjp` / `predict`": times["`vjp`"] / times["`predict`"]}


def _times(
    predictor: Predictor, remote: fieldcast_client.Model, bare: Client, run: Run
) -> dict[str, float]:
    inputs, first = predictor.example(), predictor.signature.inputs[0].name
    batch = check_batch(predictor.signature, inputs)
    outputs = predictor.predict(batch).outputs
    cotangents = {name: value[0] for name, value in outputs.items()}

    def autograd() -> dict:
        return next(differentiate(predictor.engine.surrogate, batch, 2**34, outputs))

    gradient = {first: remote.vjp(inputs, cotangents)[first].reshape(1, -1)}
    # A rollout amplifies rounding, and its gradient more so.
    if not (miss := relative_errors(gradient, {first: autograd()[first].reshape(1, -1)})[0]) < 1e-3:
        raise AssertionError(f"{remote.name}'s gradient differs from autograd's by {miss:.2g}")
    request = Target([], f"/v1/models/{remote.name}/predict", NPZ, encode(inputs)).request
    sides: dict[str, Callable[[], object]] = {
        "In process": partial(predictor.predict, batch),
        "HTTP": partial(bare.post, request),
        "`predict`": partial(remote.predict, inputs),
        "`vjp`": partial(remote.vjp, inputs, cotangents),
        "`jvp`": partial(remote.jvp, inputs, {first: inputs[first]}),
        "Autograd": autograd,
    }
    return median_seconds(sides, 0.7 * run.seconds / len(MODELS), run.device)
