"""Jobs on disk: a row in SQLite and a folder each. Several servers may share them."""

import errno
import shutil
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass, fields
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from data_gen.errors import FieldcastError

FORMAT_VERSION = 2
UPLOAD, BUNDLE, RESULT, LOCK = "upload", "bundle", "result.h5", "lock"
ABANDONED_SECONDS = 3600
"""An upload that has not grown for this long was cut off by a crash."""

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]


@dataclass(frozen=True)
class Job:
    id: str
    owner: str
    model: str
    version: str
    options: str
    """The request's options, as JSON."""
    scalars: str
    """The scalar inputs that came in its query, as JSON."""
    total: int
    created: float
    status: Status = "queued"
    done: int = 0
    solved: int = 0
    refused: int = 0
    attempts: int = 0
    """Starts since it last made progress."""
    error: str | None = None
    finished: float | None = None
    expires: float | None = None
    filename: str | None = None
    """What the client calls its upload. It is only ever shown."""
    doubted: int = 0
    reason: str | None = None
    worst_bound: float | None = None
    study: str | None = None
    """Its kind, if the job is a study and not a file to predict."""


_ADDED_IN_FORMAT_2 = ("filename", "doubted DEFAULT 0", "reason", "worst_bound", "study")


class JobStore:
    """Every method blocks, and any thread may call it.

    Whoever runs a job holds a lock on its folder. The system releases that when a process dies, so
    a job that is unfinished and unlocked is free to take, with no heartbeat or timeout.
    """

    def __init__(self, state: Path, keep_seconds: float) -> None:
        self.root = state / "jobs"
        self.keep_seconds = keep_seconds
        self._lock = threading.Lock()
        try:
            self.root.mkdir(0o700, parents=True, exist_ok=True)
            with FileLock(self.root / LOCK):
                self._open()
        except (OSError, sqlite3.Error) as error:
            reason = error.strerror if isinstance(error, OSError) and error.strerror else error
            raise FieldcastError(f"--state: cannot keep jobs in {state}: {reason}.") from None

    def close(self) -> None:
        self._database.close()

    def folder(self, job_id: str) -> Path:
        return self.root / job_id

    def add(self, job: Job) -> None:
        self._execute(
            f"INSERT INTO jobs VALUES ({', '.join('?' * len(fields(Job)))})", *astuple(job)
        )

    def get(self, job_id: str) -> Job | None:
        return next(iter(self._select("id = ?", job_id)), None)

    def newest(self, owner: str, status: Status | None, limit: int, skip: int = 0) -> list[Job]:
        clause = "owner = ? AND status = coalesce(?, status) ORDER BY created DESC LIMIT ? OFFSET ?"
        return self._select(clause, owner, status, limit, skip)

    def unfinished(self) -> list[Job]:
        return self._select("finished IS NULL ORDER BY created")

    def update(self, job_id: str, **changes: Any) -> bool:
        """Change a job that has not finished. False if it has, by being cancelled for instance."""
        assignments = ", ".join(f"{name} = ?" for name in changes)
        statement = f"UPDATE jobs SET {assignments} WHERE id = ? AND finished IS NULL RETURNING id"
        return bool(self._execute(statement, *changes.values(), job_id))

    def finish(self, job_id: str, status: Status, **changes: Any) -> bool:
        now = time.time()
        expires = now + self.keep_seconds
        return self.update(job_id, status=status, finished=now, expires=expires, **changes)

    def cancel(self, job: Job) -> Job:
        """The job as it then stands. One that has ended is left alone."""
        if self.finish(job.id, "cancelled"):
            # If it is running, its runner clears it away instead.
            with self.claim(job.id) as idle:
                if idle is not None:
                    self.clear(job.id)
        return self.get(job.id) or job

    def remove(self, job_id: str) -> None:
        # Files first: on a full disk, that makes the room that the database needs.
        shutil.rmtree(self.folder(job_id), ignore_errors=True)
        self._execute("DELETE FROM jobs WHERE id = ?", job_id)

    def files(self, job_id: str) -> list[Path]:
        return [path for path in self.folder(job_id).glob("*") if path.name != LOCK]

    def clear(self, job_id: str, only: Iterable[Path] | None = None) -> None:
        """Delete a job's files, but for its lock."""
        for path in self.files(job_id) if only is None else only:
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                # Windows keeps a file that is open. It then goes with its job.
                with suppress(FileNotFoundError, PermissionError):
                    path.unlink()

    @contextmanager
    def claim(self, job_id: str) -> Iterator[Job | None]:
        """The job as it now stands, or None if it is gone or another holds it."""
        lock = FileLock(self.folder(job_id) / LOCK)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            yield None
            return
        try:
            yield self.get(job_id)
        finally:
            lock.release()

    def sweep(self) -> None:
        """Remove expired jobs, and the folders of uploads that never became one."""
        now = time.time()
        for (job_id,) in self._execute("SELECT id FROM jobs WHERE expires <= ?", now):
            self.remove(job_id)
        known = {job_id for (job_id,) in self._execute("SELECT id FROM jobs")}
        for folder in self.root.iterdir():
            if folder.is_dir() and folder.name not in known:
                touched = max(path.stat().st_mtime for path in (folder, *folder.iterdir()))
                if now - touched > ABANDONED_SECONDS:
                    shutil.rmtree(folder, ignore_errors=True)

    def _open(self) -> None:
        self._database = sqlite3.connect(
            self.root / "jobs.sqlite", timeout=30, isolation_level=None, check_same_thread=False
        )
        [(version,)] = self._execute("PRAGMA user_version")
        if version > FORMAT_VERSION:
            self.close()
            raise FieldcastError(
                f"--state: its jobs have format {version}, but this release reads format"
                f" {FORMAT_VERSION}. Upgrade fieldcast, or choose another folder."
            )
        columns = ", ".join(field.name for field in fields(Job))
        added = _ADDED_IN_FORMAT_2 if version == 1 else ()
        # A write-ahead log needs shared memory, which a home folder on NFS cannot give. A journal
        # that persists keeps its room, so statuses can be written on a full disk.
        self._database.executescript(f"""
            PRAGMA journal_mode = PERSIST;
            BEGIN;
            {"".join(f"ALTER TABLE jobs ADD COLUMN {column};" for column in added)}
            CREATE TABLE IF NOT EXISTS jobs ({columns}, PRIMARY KEY (id));
            CREATE INDEX IF NOT EXISTS by_owner ON jobs (owner, created);
            CREATE INDEX IF NOT EXISTS by_end ON jobs (finished, created);
            PRAGMA user_version = {FORMAT_VERSION};
            COMMIT;
        """)

    def _select(self, clause: str, *values: Any) -> list[Job]:
        statement = f"SELECT * FROM jobs WHERE (expires IS NULL OR expires > ?) AND {clause}"
        return [Job(*row) for row in self._execute(statement, time.time(), *values)]

    def _execute(self, statement: str, *values: Any) -> list[Any]:
        try:
            with self._lock:
                return self._database.execute(statement, values).fetchall()
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_FULL:
                raise OSError(errno.ENOSPC, "No space left on device") from error
            raise
