"""Files: as jobs, and as a way to fill in a request."""

import asyncio
import copy
import json
import os
import secrets
import shutil
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, get_args
from urllib.parse import parse_qsl

from pydantic import Field
from starlette.responses import FileResponse

from app.errors import Conflict, NotFound, Overloaded, StorageFull
from app.http import schemas
from app.http.answers import Answer
from app.http.arrays import admit_batch, scalar_names, unbatch
from app.http.call import Call
from app.http.codecs import JSON
from app.http.endpoints import Endpoints
from app.jobs.runner import JobRunner
from app.jobs.store import BUNDLE, RESULT, UPLOAD, Job, JobStore, Status
from app.jobs.uploads import JobOptions, LayoutOptions
from app.routes.models import answer_inputs
from app.runtime.served import Served
from data_gen.errors import InputError
from data_gen.settings import Settings
from data_gen.signature import Arrays
from data_gen.validation import check_batch

endpoints = Endpoints("jobs")
MAX_WAITING_JOBS = 1_000
WRITE_BYTES = 2**20
HDF5 = "application/x-hdf5"
FILE = {"application/octet-stream": schemas.BINARY}
JOB = schemas.record(
    (),
    **dict.fromkeys(["id", "model", "version", "created"], schemas.TEXT),
    **dict.fromkeys(["total", "done", "solved", "refused"], schemas.INTEGER),
    **dict.fromkeys(["error", "finished", "expires"], schemas.nullable(schemas.TEXT)),
    status={"enum": list(get_args(Status))},
    progress=schemas.NUMBER,
)


class ListOptions(Settings):
    status: Status | None = None
    limit: int = Field(100, ge=1, le=1_000)
    skip: int = Field(0, ge=0, lt=2**31, description="How many of the newest to pass over.")


class SampleOptions(LayoutOptions):
    sample: int = Field(0, ge=0, description="Which of the file's samples.")


@endpoints.add(
    "POST", "/v1/jobs", query=JobOptions, body=FILE, answer=schemas.json_of(JOB), status=202
)
async def submit(call: Call) -> Answer:
    """Predict every sample of a file

    The body is the file, in any format that `fieldcast predict` reads. Once accepted, the job
    survives a restart, and keeps the model version that it began with.
    """
    name = dict(parse_qsl(call.scope["query_string"].decode(errors="replace"))).get("model")
    scalars = scalar_names(call.model(name).signature) if name else ()
    options, values = call.query(JobOptions, scalars)
    model, store = call.model(options.model), _store(call)
    await asyncio.to_thread(_check_room, call, store)
    job_id = secrets.token_hex(12)
    folder = store.folder(job_id)

    def accept() -> Job:
        with options.open(folder / UPLOAD, model, values) as dataset:
            total = len(dataset)
            check_batch(model.signature, dataset.read(0, 1), options.steps)
        # Saving sets the checksum, which is not this request's to change.
        copy.copy(model.bundle).save(folder / BUNDLE)
        settings = (options.model_dump_json(), json.dumps(values))
        job = Job(
            job_id, call.owner or "", model.name, model.version, *settings, total, time.time()
        )
        store.add(job)
        return job

    with call.service.uploads.place():
        try:
            folder.mkdir()
            await _receive(call, folder / UPLOAD, call.service.settings.max_upload_mb)
            job = await call.service.uploads.run(accept)
        except BaseException:
            await asyncio.to_thread(store.remove, job_id)
            raise
    _runner(call).wake.set()
    return Answer.json(_describe(job), 202, location=f"/v1/jobs/{job_id}")


@endpoints.add(
    "GET",
    "/v1/jobs",
    query=ListOptions,
    answer=schemas.json_of(schemas.record(jobs=schemas.list_of(JOB))),
)
async def list_jobs(call: Call) -> Answer:
    """Your jobs, newest first"""
    options, _ = call.query(ListOptions)
    jobs = await asyncio.to_thread(
        _store(call).newest, call.owner or "", options.status, options.limit, options.skip
    )
    return Answer.json({"jobs": list(map(_describe, jobs))})


@endpoints.add("GET", "/v1/jobs/{id}", answer=schemas.json_of(JOB))
async def watch(call: Call) -> Answer:
    """A job's status and progress"""
    return Answer.json(_describe(await _find(call)))


@endpoints.add("GET", "/v1/jobs/{id}/result", answer={HDF5: schemas.BINARY})
async def result(call: Call) -> FileResponse:
    """The result as HDF5: each output, `source`, `error_bound` and `reason`"""
    job = await _find(call)
    if job.status != "succeeded":
        raise Conflict(f"There is no result: the job's status is {job.status}. {job.error or ''}")
    path = _store(call).folder(job.id) / RESULT
    if not path.is_file():
        raise NotFound("The job's result has been deleted.")
    response = FileResponse(path, media_type=HDF5, filename=f"{job.id}.h5")
    response.chunk_size = 2**20
    return response


@endpoints.add("DELETE", "/v1/jobs/{id}", answer=schemas.json_of(JOB))
async def delete(call: Call) -> Answer:
    """Cancel a job; or, if it has ended, delete it and its result"""
    job, store = await _find(call), _store(call)

    def end() -> Job:
        if job.finished is not None:
            store.remove(job.id)
        elif store.finish(job.id, "cancelled"):
            # If it is running, its runner clears it away instead.
            with store.claim(job.id) as idle:
                if idle is not None:
                    store.clear(job.id)
        return store.get(job.id) or job

    return Answer.json(_describe(await asyncio.to_thread(end)))


@endpoints.add(
    "POST",
    "/v1/models/{name}/inputs",
    query=SampleOptions,
    body=FILE,
    answer=schemas.arrays_of(schemas.INPUTS),
)
async def read_inputs(call: Call) -> Answer:
    """One sample of a file, as a body that can be posted to `predict`

    The header `Fieldcast-Samples` says how many the file holds.
    """
    model = call.model()
    options, scalars = call.query(SampleOptions, scalar_names(model.signature))
    with call.service.uploads.place(), tempfile.TemporaryDirectory(dir=_store(call).root) as folder:
        path = Path(folder) / UPLOAD
        await _receive(call, path, call.service.settings.max_body_mb)
        inputs, count = await call.service.uploads.run(_sample, call, model, options, scalars, path)
    return await answer_inputs(call, model.signature, inputs, **{"fieldcast-samples": str(count)})


def _sample(
    call: Call, model: Served, options: SampleOptions, scalars: dict[str, float], path: Path
) -> tuple[Arrays, int]:
    with options.open(path, model, scalars) as dataset:
        if options.sample >= len(dataset):
            raise InputError("sample", str(options.sample), f"0 to {len(dataset) - 1}")
        given = dataset.read(options.sample, options.sample + 1)
        batch = admit_batch(call, model.signature, given, None, JSON)
        return unbatch({name: batch.inputs[name] for name in given}, False), len(dataset)


async def _receive(call: Call, path: Path, limit_mb: float) -> None:
    """Write the body to a file, a megabyte at a time."""
    call.check_encoding()
    call.reserve(WRITE_BYTES)
    with path.open("wb") as file:
        waiting = bytearray()
        async for chunk in call.chunks(limit_mb):
            waiting += chunk
            if len(waiting) >= WRITE_BYTES:
                await asyncio.to_thread(file.write, waiting)
                waiting = bytearray()
        await asyncio.to_thread(file.write, waiting)
        file.flush()
        await asyncio.to_thread(os.fsync, file.fileno())


def _check_room(call: Call, store: JobStore) -> None:
    call.check_size(call.declared_size, call.service.settings.max_upload_mb)
    if call.declared_size > shutil.disk_usage(store.root).free:
        raise StorageFull
    if store.newest(call.owner or "", "queued", 1, skip=MAX_WAITING_JOBS - 1):
        raise Overloaded(f"You have {MAX_WAITING_JOBS:,} jobs waiting.", 60)


async def _find(call: Call) -> Job:
    job = await asyncio.to_thread(_store(call).get, call.path("id"))
    # Another key's job is answered just as one that never was.
    if job is None or job.owner != call.owner:
        raise NotFound("There is no such job. It may have expired.")
    return job


def _runner(call: Call) -> JobRunner:
    return call.scope["app"].state.jobs


def _store(call: Call) -> JobStore:
    return _runner(call).store


def _describe(job: Job) -> dict[str, Any]:
    plain = ("id", "model", "version", "status", "total", "done", "solved", "refused", "error")
    times = {name: getattr(job, name) for name in ("created", "finished", "expires")}
    return {
        **{name: getattr(job, name) for name in plain},
        "progress": job.done / max(1, job.total),
        **{name: when and datetime.fromtimestamp(when, UTC) for name, when in times.items()},
    }
