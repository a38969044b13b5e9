"""The way in: a server's models and jobs."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, Self, Unpack

from numpy.typing import ArrayLike

from fieldcast_client.arrays import as_arrays, encode, worded
from fieldcast_client.connection import Body, Connection, route
from fieldcast_client.jobs import Job, blocks
from fieldcast_client.model import Model, Policy, as_query
from fieldcast_client.progress import Progress, reporting
from fieldcast_client.studies import Study, StudyOptions, study_body


class Client:
    """A connection to one server, which threads may share.

    `url` and `api_key` default to FIELDCAST_URL and FIELDCAST_API_KEY. `timeout` is the longest
    silence within a request, and `patience` is how long to keep retrying a server that is busy or
    restarting. Both are in seconds.
    """

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        timeout: float = 600.0,
        patience: float = 60.0,
    ) -> None:
        url = url or os.environ.get("FIELDCAST_URL") or "http://127.0.0.1:8000"
        api_key = api_key or os.environ.get("FIELDCAST_API_KEY")
        self._connection = Connection(url, api_key, timeout, patience)

    def models(self) -> list[str]:
        return [row["name"] for row in self._connection.json("GET", route("models"))["models"]]

    def model(self, name: str, version: str | None = None) -> Model:
        """With a `version`, every call is answered by that one, whichever is current."""
        return Model(self._connection, name, version)

    def submit(
        self,
        model: str,
        data: str | os.PathLike[str] | Mapping[str, ArrayLike],
        *,
        version: str | None = None,
        layout: Mapping[str, str | float] | None = None,
        progress: Progress = None,
        **policy: Unpack[Policy],
    ) -> Job:
        """Start a job on a file, or on named arrays with the sample axis first.

        `layout` explains a file that is not plain, with `inputs`, `axes`, `ignore` and `start` as
        in `fieldcast predict`. It may also give a scalar input that the file lacks.
        """
        query = {**(layout or {}), "model": model, "version": version, **as_query(policy)}
        headers = {"Content-Type": "application/octet-stream"}
        with reporting(progress, "upload", "bytes") as report:
            body: Body
            if isinstance(data, str | os.PathLike):
                # With the length, the server can refuse a file that is too large before it is sent.
                headers["Content-Length"] = str(Path(data).stat().st_size)
                query["filename"] = Path(data).name
                body = partial(blocks, Path(data), report)
            else:
                # Only the server knows which arrays may have gaps, or need their precision.
                body = encode(as_arrays(data, data, worded(data)), exact=data)
            info = self._connection.json(
                "POST", route("jobs"), query=query, body=body, headers=headers, repeatable=False
            )
        return Job(self._connection, info)

    def study(self, kind: str, model: str, **options: Unpack[StudyOptions]) -> Study:
        """Start a study: `uncertainty`, `sensitivity`, `optimise`, `infer` or `suggest`."""
        body, headers = study_body(kind, model, options), {"Content-Type": "application/json"}
        info = self._connection.json(
            "POST", route("studies"), body=body, headers=headers, repeatable=False
        )
        return Study(self._connection, info)

    def job(self, job_id: str) -> Job:
        return self._job(self._connection.json("GET", route("jobs", job_id)))

    def jobs(self, status: str | None = None, limit: int = 100) -> list[Job]:
        """This key's jobs, newest first."""
        query = {"status": status, "limit": limit}
        rows = self._connection.json("GET", route("jobs"), query=query)["jobs"]
        return list(map(self._job, rows))

    def _job(self, info: dict[str, Any]) -> Job:
        return (Study if info.get("study") else Job)(self._connection, info)

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
