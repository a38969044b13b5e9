"""Runs jobs one at a time, oldest first, through the engine that answers requests."""

import asyncio
import functools
import json
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import wait
from pathlib import Path
from typing import Any

from app.http.answers import Problem
from app.jobs.format_1 import carry_over
from app.jobs.store import BUNDLE, RESULT, UPLOAD, Job, JobStore
from app.jobs.studies import CHECKPOINT, FILES, InBackground, StudyOptions, load_groups
from app.jobs.uploads import JobOptions
from app.runtime.logs import log, log_failure
from app.runtime.service import Service
from data_gen.errors import FieldcastError
from data_gen.files import FULL
from models.inference.batch_prediction import Cancelled, FileTask, predict_file
from models.inference.predictor import Prediction
from models.inference.results.targets import Target
from models.workflows.studies.session import Place

POLL_SECONDS = 0.25
IDLE_SECONDS = 1
SWEEP_SECONDS = 60
MAX_ATTEMPTS = 5
"""A job that brings the server down must not do so at every start."""

Progress = Callable[[int], None]


class JobRunner(threading.Thread):
    def __init__(self, service: Service, store: JobStore) -> None:
        super().__init__(name="jobs", daemon=True)
        self.service = service
        self.store = store
        self.wake = threading.Event()
        self._loop = asyncio.get_running_loop()
        self._stopping = False

    def close(self) -> None:
        """Leave the job in hand where it is, for the next server to resume."""
        self._stopping = True
        self.wake.set()
        self.join()

    def run(self) -> None:
        sweep_at = 0.0
        while not self._stopping:
            self.wake.clear()
            try:
                if time.monotonic() > sweep_at:
                    sweep_at = time.monotonic() + min(SWEEP_SECONDS, self.store.keep_seconds)
                    self.store.sweep()
                if any(self._try(job.id) for job in self.store.unfinished()):
                    continue
            except Exception as error:
                log_failure("jobs_failed", error)
            self.wake.wait(IDLE_SECONDS)

    def _try(self, job_id: str) -> bool:
        with self.store.claim(job_id) as job:
            if job is None or job.finished is not None:
                return False
            spent: list[Path] = []
            try:
                outcome = self._run(job)
            except Cancelled:
                # Stopping on purpose does not count against a job.
                if self._stopping and self.store.update(job.id, status="queued", attempts=0):
                    return True
            except Exception as error:
                full = isinstance(error, OSError) and error.errno in FULL
                if not (full or isinstance(error, FieldcastError)):
                    log_failure("job_failed", error, job=job.id)
                # Files first: on a full disk, that makes the room that the status needs.
                self.store.clear(job.id)
                self.store.finish(job.id, "failed", error=Problem.of(error).detail)
            else:
                # Listed first, as a download may write here as soon as the job has succeeded.
                kept = (RESULT, *FILES.values())
                spent = [path for path in self.store.files(job.id) if path.name not in kept]
                self.store.finish(job.id, "succeeded", **outcome)
            self._tidy(job, spent)
        return True

    def _run(self, job: Job) -> dict[str, Any]:
        """Gives the members that its record ends with."""
        if job.attempts >= MAX_ATTEMPTS:
            raise FieldcastError(f"The server died {MAX_ATTEMPTS} times at the same place in it.")
        self.store.update(job.id, status="running", attempts=job.attempts + 1)
        log("job_started", job=job.id, model=job.model, done=job.done, total=job.total)
        folder = self.store.folder(job.id)
        model = self.service.catalogue.models.get(job.model)
        if model is None or model.version != job.version:
            model = self.service.catalogue.load(job.model, folder / BUNDLE)
        written = 0.0

        def progress(done: int) -> None:
            nonlocal written
            if done > job.done and time.monotonic() - written > POLL_SECONDS:
                written = time.monotonic()
                self.store.update(job.id, done=min(done, job.total), attempts=0)

        backend = InBackground(self.service, model, functools.partial(self._wait, job))
        return (self._study if job.study else self._predict)(job, backend, progress)

    def _predict(self, job: Job, backend: InBackground, progress: Progress) -> dict[str, Any]:
        model, folder = backend.model, self.store.folder(job.id)
        options = JobOptions.model_validate_json(job.options)
        target = Target.named(folder / RESULT)
        with options.open(folder / UPLOAD, model, json.loads(job.scalars)) as dataset:
            task = FileTask(
                dataset, model.bundle, job.model, options.policy_for(model.signature), options.steps
            )
            carry_over(task, target.working, job.id)
            summary = predict_file(
                task,
                lambda batch: backend.predict(batch, task.policy),
                target.working,
                identity=job.id,
                progress=lambda done, total: progress(done),
                cancelled=lambda: self._cancelled(job),
            )
        target.deliver()
        return {
            "done": summary.samples,
            "solved": summary.solver,
            "refused": summary.refused,
            "doubted": summary.doubted,
            "reason": summary.first_reason or None,
            "worst_bound": summary.worst_bound,
        }

    def _study(self, job: Job, backend: InBackground, progress: Progress) -> dict[str, Any]:
        def report(done: int) -> None:
            if self._cancelled(job):
                raise Cancelled("The job was cancelled.")
            progress(done)

        folder = self.store.folder(job.id)
        place = Place(backend, report, checkpoint=folder / CHECKPOINT)
        options = StudyOptions.model_validate_json(job.options)
        outcome = options.study(backend.model, load_groups(folder), place).run()
        outcome.write(folder)
        tally = outcome.session.tally
        return {
            **dict.fromkeys(("done", "total"), tally.evaluated),
            "solved": tally.solved,
            "doubted": tally.doubted,
            "reason": tally.reason or None,
        }

    def _wait(self, job: Job, work: Coroutine[Any, Any, Prediction]) -> Prediction:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        while not wait([future], POLL_SECONDS).done:
            if self._cancelled(job):
                future.cancel()
                raise Cancelled("The job was cancelled.")
        return future.result()

    def _cancelled(self, job: Job) -> bool:
        now = None if self._stopping else self.store.get(job.id)
        return now is None or now.finished is not None

    def _tidy(self, job: Job, spent: list[Path]) -> None:
        ended = self.store.get(job.id)
        status = ended.status if ended else "cancelled"
        self.store.clear(job.id, spent if status == "succeeded" else None)
        self.service.metrics.jobs.labels(status).inc()
        log("job_ended", job=job.id, status=status, error=ended and ended.error)
