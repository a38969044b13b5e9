"""Files: as jobs, and as a way to fill in a request."""

import asyncio
import json
import os
import secrets
import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, get_args
from urllib.parse import parse_qsl

from pydantic import Field
from starlette.responses import FileResponse

from app.errors import Conflict, NotFound, Overloaded, StorageFull
from app.http import schemas
from app.http.answers import Answer
from app.http.arrays import admit_batch, scalar_names, unbatch
from app.http.codecs import JSON
from app.http.endpoints import Endpoints
from app.http.options import VersionOptions
from app.http.request import Request
from app.jobs.downloads import MEDIA, ResultOptions, convert, result_path
from app.jobs.runner import JobRunner
from app.jobs.store import BUNDLE, UPLOAD, Job, JobStore, Status
from app.jobs.studies import StudyOptions
from app.jobs.uploads import JobOptions, LayoutOptions
from app.routes.models import answer_inputs
from app.runtime.served import Served
from data_gen.datasets.regridding import Regridding
from data_gen.errors import InputError
from data_gen.settings import Settings
from data_gen.signature import Arrays
from models.inference.batch_prediction import FileTask

endpoints = Endpoints("jobs")
MAX_WAITING_JOBS = 1_000
WRITE_BYTES = 2**20
_TIMES = ("created", "finished", "expires")
FILE = {"application/octet-stream": schemas.BINARY}
JOB = schemas.record(
    (),
    **dict.fromkeys(["id", "model", "version", "created"], schemas.TEXT),
    **dict.fromkeys(["total", "done", "solved", "refused", "doubted"], schemas.INTEGER),
    **dict.fromkeys(["error", "finished", "expires"], schemas.nullable(schemas.TEXT)),
    **dict.fromkeys(["filename", "reason", "study"], schemas.nullable(schemas.TEXT)),
    worst_bound=schemas.nullable(schemas.NUMBER),
    options={"type": "object"},
    status={"enum": list(get_args(Status))},
    progress=schemas.NUMBER,
)


class Accepted(NamedTuple):
    """The members of a job that depend on what it is."""

    total: int
    scalars: str = "{}"
    filename: str | None = None
    study: str | None = None


class ListOptions(Settings):
    status: Status | None = None
    limit: int = Field(100, ge=1, le=1_000)
    skip: int = Field(0, ge=0, lt=2**31, description="How many of the newest to pass over.")


class SampleOptions(VersionOptions, LayoutOptions):
    sample: int = Field(0, ge=0, description="Which of the file's samples.")


@endpoints.add(
    "POST", "/v1/jobs", query=JobOptions, body=FILE, answer=schemas.json_of(JOB), status=202
)
async def submit(request: Request) -> Answer:
    """Predict every sample of a file

    The body is the file, in any format that `fieldcast predict` reads, or a zip of a folder of
    runs. Once accepted, the job survives a restart, and keeps the model version that it began with.
    """
    name = dict(parse_qsl(request.scope["query_string"].decode(errors="replace"))).get("model")
    if not name:
        raise InputError("model", "nothing", "a model's name")
    model = await request.find_model(name)
    options, values = request.query(JobOptions, scalar_names(model.signature))
    policy = options.policy_for(model.signature)

    def accept(folder: Path) -> Accepted:
        with options.open(folder / UPLOAD, model, values) as dataset:
            # Refuses a file whose first sample, or whose options, cannot work.
            FileTask(dataset, model.bundle, model.name, policy, options.steps)
            return Accepted(len(dataset), json.dumps(values), options.filename)

    return await accept_job(request, model, options, accept, upload=True)


async def accept_job(
    request: Request,
    model: Served,
    options: Settings,
    accept: Callable[[Path], Accepted],
    upload: bool = False,
) -> Answer:
    """Queue a job once `accept` has checked its folder. The body is put there if an `upload`."""
    store, job_id = _store(request), secrets.token_hex(12)
    folder = store.folder(job_id)
    await asyncio.to_thread(_check_room, request, store)

    def add() -> Job:
        accepted = accept(folder)
        model.bundle.copy_to(folder / BUNDLE)
        job = Job(
            id=job_id,
            owner=request.owner or "",
            model=model.name,
            version=model.version,
            options=options.model_dump_json(),
            created=time.time(),
            **accepted._asdict(),
        )
        store.add(job)
        return job

    with request.service.uploads.place():
        try:
            folder.mkdir()
            if upload:
                await _receive(request, folder / UPLOAD, request.service.settings.max_upload_mb)
            job = await request.service.uploads.run(add)
        except BaseException:
            await asyncio.to_thread(store.remove, job_id)
            raise
    _runner(request).wake.set()
    return Answer.json(_describe(job), 202, location=f"/v1/jobs/{job_id}")


@endpoints.add(
    "GET",
    "/v1/jobs",
    query=ListOptions,
    answer=schemas.json_of(schemas.record(jobs=schemas.list_of(JOB))),
)
async def list_jobs(request: Request) -> Answer:
    """Your jobs, newest first"""
    options, _ = request.query(ListOptions)
    jobs = await asyncio.to_thread(
        _store(request).newest, request.owner or "", options.status, options.limit, options.skip
    )
    return Answer.json({"jobs": list(map(_describe, jobs))})


@endpoints.add("GET", "/v1/jobs/{id}", answer=schemas.json_of(JOB))
async def watch(request: Request) -> Answer:
    """A job's status and progress"""
    return Answer.json(_describe(await _find(request)))


@endpoints.add(
    "GET",
    "/v1/jobs/{id}/result",
    query=ResultOptions,
    answer={
        **dict.fromkeys(MEDIA.values(), schemas.BINARY),
        **FILE,
        **schemas.json_of(schemas.OBJECT),
    },
)
async def result(request: Request) -> FileResponse:
    """The result: each output, `source`, `error_bound` and `reason`, with their coordinates

    A study's is its JSON, or with `format=html` its report.
    """
    (options, _), job = request.query(ResultOptions), await _find(request)
    if job.status != "succeeded":
        raise Conflict(f"There is no result: the job's status is {job.status}. {job.error or ''}")
    folder = _store(request).folder(job.id)
    path = result_path(folder, job, options.format)
    if not path.is_file():
        with request.service.uploads.place():
            await request.service.uploads.run(convert, folder, path)
    media = MEDIA.get(path.suffix[1:], "application/octet-stream")
    response = FileResponse(path, media_type=media, filename=f"{job.id}{path.suffix}")
    response.chunk_size = 2**20
    return response


@endpoints.add("POST", "/v1/jobs/{id}/cancel", answer=schemas.json_of(JOB))
async def cancel(request: Request) -> Answer:
    """Stop a job. One that has already ended stays as it is, and keeps its result"""
    job = await _find(request)
    return Answer.json(_describe(await asyncio.to_thread(_store(request).cancel, job)))


@endpoints.add("DELETE", "/v1/jobs/{id}", answer=schemas.json_of(JOB))
async def delete(request: Request) -> Answer:
    """Delete a job that has ended, with its result; cancel one that has not"""
    job, store = await _find(request), _store(request)
    if job.finished is None:
        job = await asyncio.to_thread(store.cancel, job)
    else:
        await asyncio.to_thread(store.remove, job.id)
    return Answer.json(_describe(job))


@endpoints.add(
    "POST",
    "/v1/models/{name}/inputs",
    query=SampleOptions,
    body=FILE,
    answer=schemas.arrays_of(schemas.INPUTS),
)
async def read_inputs(request: Request) -> Answer:
    """One sample of a file, as a body that can be posted to `predict`

    The header `Fieldcast-Samples` says how many the file holds.
    """
    model = await request.find_model()
    options, scalars = request.query(SampleOptions, scalar_names(model.signature))
    with (
        request.service.uploads.place(),
        tempfile.TemporaryDirectory(dir=_store(request).root) as folder,
    ):
        path = Path(folder) / UPLOAD
        await _receive(request, path, request.service.settings.max_body_mb)
        inputs, count = await request.service.uploads.run(
            _sample, request, model, options, scalars, path
        )
    return await answer_inputs(
        request, model.signature, inputs, **{"fieldcast-samples": str(count)}
    )


def _sample(
    request: Request,
    model: Served,
    options: SampleOptions,
    scalars: dict[str, float | str],
    path: Path,
) -> tuple[Arrays, int]:
    with options.open(path, model, scalars) as dataset:
        if options.sample >= len(dataset):
            raise InputError("sample", str(options.sample), f"0 to {len(dataset) - 1}")
        if moved := Regridding(model.signature, dataset.signature).axes:
            # A request cannot say where its nodes are, so its bound would not allow for them.
            got = f"other nodes along {' and '.join(moved)}"
            raise InputError("file", got, "the model's", "Submit it as a job, which interpolates.")
        given = dataset.read(options.sample, options.sample + 1)
        batch = admit_batch(request, model.signature, given, None, JSON)
        return unbatch({name: batch.inputs[name] for name in given}, False), len(dataset)


async def _receive(request: Request, path: Path, limit_mb: float) -> None:
    """Write the body to a file, a megabyte at a time."""
    request.check_encoding()
    request.reserve(WRITE_BYTES)
    with path.open("wb") as file:
        waiting = bytearray()
        async for chunk in request.chunks(limit_mb):
            waiting += chunk
            if len(waiting) >= WRITE_BYTES:
                await asyncio.to_thread(file.write, waiting)
                waiting = bytearray()
        await asyncio.to_thread(file.write, waiting)
        file.flush()
        await asyncio.to_thread(os.fsync, file.fileno())


def _check_room(request: Request, store: JobStore) -> None:
    request.check_size(request.declared_size, request.service.settings.max_upload_mb)
    if request.declared_size > shutil.disk_usage(store.root).free:
        raise StorageFull
    if store.newest(request.owner or "", "queued", 1, skip=MAX_WAITING_JOBS - 1):
        raise Overloaded(f"You have {MAX_WAITING_JOBS:,} jobs waiting.", 60)


async def _find(request: Request) -> Job:
    job = await asyncio.to_thread(_store(request).get, request.path("id"))
    # Another key's job is answered just as one that never was.
    if job is None or job.owner != request.owner:
        raise NotFound("There is no such job. It may have expired.")
    return job


def _runner(request: Request) -> JobRunner:
    return request.scope["app"].state.jobs


def _store(request: Request) -> JobStore:
    return _runner(request).store


def _describe(job: Job) -> dict[str, Any]:
    record = asdict(job)
    options = (StudyOptions if job.study else JobOptions).model_validate_json(job.options)
    chosen = options.model_dump(exclude_defaults=True, exclude={"model", "version", "filename"})
    return {
        **{name: value for name, value in record.items() if name in JOB["properties"]},
        **{name: record[name] and datetime.fromtimestamp(record[name], UTC) for name in _TIMES},
        "options": chosen | json.loads(job.scalars),
        "progress": job.done / max(1, job.total),
    }
