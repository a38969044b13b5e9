import errno
import io
import shutil
import sqlite3
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from app.jobs import downloads, runner
from app.jobs.store import Job, JobStore
from data_gen.datasets.writer import SampleWriter
from data_gen.errors import FieldcastError


def fields(api, count, model="wave", name="u0"):
    return np.stack([api.example(model, seed)[name] for seed in range(count)])


def submit(api, array, query="model=wave", **options):
    answer = api.post(f"/v1/jobs?{query}", content=api.npy(array), **options)
    assert answer.status_code == 202, answer.text
    return answer.json()["id"]


def result(api, job):
    content = api.get(f"/v1/jobs/{job}/result").raise_for_status().content
    with h5py.File(io.BytesIO(content)) as file:
        return {name: file[name][()] for name in file}


def files(api, job):
    return {path.name for path in api.app.state.jobs.store.folder(job).glob("*")} - {"lock"}


def test_tidying_up_spares_a_download_that_has_begun(api, monkeypatch):
    finish = JobStore.finish

    def finish_and_download(store, job, *arguments, **members):
        finish(store, job, *arguments, **members)
        downloads.convert(store.folder(job), store.folder(job) / "result.npz")

    monkeypatch.setattr(JobStore, "finish", finish_and_download)
    job = api.finished(submit(api, fields(api, 2)))["id"]
    # Jobs run in turn, so the first has been tidied once the second has begun.
    api.finished(submit(api, fields(api, 2)))
    monkeypatch.undo()
    assert files(api, job) == {"result.h5", "result.npz"}


def test_a_job_gives_what_requests_give_and_marks_its_refusals(api):
    a = fields(api, 10, "rock", "a")
    a[4] *= 1000
    expected = api.ask("rock", {"a": a}).json()
    job = api.finished(submit(api, a, "model=rock"))
    assert (job["status"], job["done"], job["progress"], job["solved"]) == ("succeeded", 10, 1, 1)
    answer = result(api, job["id"])
    np.testing.assert_allclose(answer["u"], expected["outputs"]["u"], rtol=1e-4, atol=1e-7)
    assert answer["source"].astype(str).tolist() == expected["source"]
    strict = api.finished(submit(api, a, "model=rock&fallback=refuse"))
    assert (strict["status"], strict["refused"]) == ("succeeded", 1)
    assert [row["id"] for row in api.get("/v1/jobs?limit=2").json()["jobs"]] == [
        strict["id"],
        job["id"],
    ]
    assert api.delete(f"/v1/jobs/{job['id']}").is_success and not files(api, job["id"])
    assert api.get(f"/v1/jobs/{job['id']}").status_code == 404


def test_a_file_that_cannot_work_is_refused_at_once_and_leaves_nothing(start, tmp_path):
    api = start(max_upload_mb=0.1)
    with h5py.File(tmp_path / "private.h5", "w") as private:
        private["u0"] = np.ones((2, 32))
    with h5py.File(linking := io.BytesIO(), "w") as file:
        file["u0"] = h5py.ExternalLink(str(tmp_path / "private.h5"), "u0")
    for query, body, statuses in [
        ("model=wave", b"", {400}),
        ("model=wave", linking.getvalue(), {400, 422}),
        ("model=wave", api.npy(np.array([{}], object)), {400, 422}),
        ("model=wave", api.npy(np.ones((2, 3, 4, 5, 6))), {400, 422}),
        ("model=wave&steps=2", api.npy(np.ones((2, 32))), {422}),
        ("model=wave", bytes(200_000), {413}),
        ("model=stone", b"", {404}),
        ("", b"", {422}),
    ]:
        answer = api.post(f"/v1/jobs?{query}", content=body)
        assert answer.status_code in statuses and str(tmp_path / "state") not in answer.text
    assert not [path for path in (tmp_path / "state" / "jobs").iterdir() if path.is_dir()]


def test_a_files_errors_name_query_parameters_and_the_advice_works(api):
    u0 = fields(api, 2)
    body = api.npz({"first": u0, "second": u0})
    detail = api.post("/v1/jobs?model=wave", content=body).json()["detail"]
    assert "?inputs=" in detail and "--" not in detail
    path = "/v1/jobs?model=wave&inputs=second"
    assert "give ?ignore=first." in api.post(path, content=body).json()["detail"]
    job = api.post(f"{path}&ignore=first", content=body).json()["id"]
    assert api.finished(job)["status"] == "succeeded"
    assert api.post("/v1/jobs?model=wave&ignore=third", content=body).json()["field"] == "?ignore="


def test_requests_go_first_and_jobs_can_be_cancelled_running_or_queued(start, held):
    api = start()
    u0, hold = fields(api, 16), held(api.service.catalogue["wave"].predictor, "estimate")
    with ThreadPoolExecutor(2) as clients:
        clients.submit(api.ask, "wave", {"u0": u0[0]})
        assert hold.entered.wait(30)
        first, second = submit(api, u0), submit(api, u0)
        api.until(f"/v1/jobs/{first}", lambda _: api.service.batcher.waiting == 1)
        clients.submit(api.ask, "wave", {"u0": u0[:5]})
        api.until(f"/v1/jobs/{first}", lambda _: api.service.batcher.waiting == 2)
        assert [job["status"] for job in api.get("/v1/jobs").json()["jobs"]] == [
            "queued",
            "running",
        ]
        assert api.get(f"/v1/jobs/{first}/result").status_code == 409
        assert api.delete(f"/v1/jobs/{second}").json()["status"] == "cancelled"
        api.assume_seconds_per_sample(1e-9)
        hold.release.set()
    assert api.finished(first)["status"] == "succeeded" and len(hold.calls[1][0]) == 5
    hold.release.clear()
    third = submit(api, u0)
    api.until(f"/v1/jobs/{third}", lambda answer: answer.json()["status"] == "running")
    assert api.post(f"/v1/jobs/{third}/cancel").json()["status"] == "cancelled"
    api.until("/health/live", lambda _: not files(api, third))
    assert not files(api, second) and files(api, first) == {"result.h5"}
    hold.release.set()


def test_cancelling_a_job_that_has_just_ended_keeps_its_result(api):
    job = api.finished(submit(api, fields(api, 2)))["id"]
    for _ in range(2):
        assert api.post(f"/v1/jobs/{job}/cancel").json()["status"] == "succeeded"
    assert len(result(api, job)["u"]) == 2


def test_a_job_is_listed_with_its_file_and_options_and_comes_in_any_type(api, tmp_path):
    u0 = fields(api, 3) * [[1], [1000], [1]]
    job = api.finished(submit(api, u0, "model=wave&filename=my runs.npy&nu=0.1&fallback=none"))
    assert (job["filename"], job["options"]) == ("my runs.npy", {"fallback": "none", "nu": 0.1})
    assert job["doubted"] and job["reason"].startswith("sample ")
    strict = api.finished(submit(api, fields(api, 2), "model=wave&fallback=none&tolerance=1e-9"))
    assert strict["doubted"] == 2 and "over the tolerance" in strict["reason"]
    path = f"/v1/jobs/{job['id']}/result?format="
    (tmp_path / "result.nc").write_bytes(api.get(f"{path}nc").raise_for_status().content)
    with xr.open_dataset(tmp_path / "result.nc") as data:
        np.testing.assert_array_equal(data.u, result(api, job["id"])["u"])
        assert (data.attrs["model"], data.attrs["version"]) == ("wave", job["version"])
    with zipfile.ZipFile(io.BytesIO(api.get(f"{path}zip").content)) as archive:
        assert archive.namelist() == ["summary.csv", "0.vtu", "1.vtu", "2.vtu"]
    assert api.get(f"{path}../x").status_code == 422
    api.delete(f"/v1/jobs/{job['id']}")
    assert not files(api, job["id"])


def test_a_job_takes_a_folder_as_a_zip(api):
    u0 = fields(api, 2)
    with zipfile.ZipFile(body := io.BytesIO(), "w") as archive:
        for name, values in zip(("calm", "gusty"), u0, strict=True):
            archive.writestr(f"runs/{name}/start.npz", api.npz({"u0": values}))
        archive.writestr("runs/params.csv", "run,nu\ngusty,0.1\ncalm,0.125\n")
    job = api.post("/v1/jobs?model=wave", content=body.getvalue()).json()
    answer = result(api, api.finished(job["id"])["id"])
    assert answer["run"].tolist() == [b"calm", b"gusty"]
    expected = api.ask("wave", {"u0": u0, "nu": np.array([0.125, 0.1])}).json()["outputs"]["u"]
    np.testing.assert_allclose(answer["u"], expected, rtol=1e-4, atol=1e-6)


def test_a_job_gives_quantities_as_a_table(api):
    u0 = fields(api, 3)
    whole = result(api, api.finished(submit(api, u0))["id"])["u"]
    job = api.finished(submit(api, u0, "model=wave&quantity=top:max(u)&quantity=low:min(u)"))
    assert job["options"] == {"quantity": ["top:max(u)", "low:min(u)"]}
    table = pd.read_csv(io.BytesIO(api.get(f"/v1/jobs/{job['id']}/result?format=csv").content))
    np.testing.assert_allclose([table.top, table.low], [whole.max(1), whole.min(1)], rtol=1e-5)
    assert api.get(f"/v1/jobs/{job['id']}/result?format=vtu").status_code == 422
    assert api.post("/v1/jobs?model=wave&quantity=a:max(v)", content=b"").status_code == 422


def test_the_database_needs_no_shared_memory_and_format_1_is_converted(tmp_path):
    stored = Path(__file__).parents[2] / "stored/format-1/state/jobs/jobs.sqlite"
    (tmp_path / "jobs").mkdir()
    shutil.copyfile(stored, tmp_path / "jobs/jobs.sqlite")
    for _ in range(2):
        with closing(JobStore(tmp_path, 60)) as store:
            assert store.update("running", done=5)
            assert (store.get("running").done, store.get("running").doubted) == (5, 0)
            assert not [*tmp_path.rglob("*-shm"), *tmp_path.rglob("*-wal")]


def test_one_key_cannot_see_anothers_jobs(start):
    api = start(api_keys="one,two")
    api.headers["authorization"] = "Bearer one"
    job = api.finished(submit(api, fields(api, 2)))["id"]
    other = {"authorization": "Bearer two"}
    assert api.get("/v1/jobs", headers=other).json() == {"jobs": []}
    for method, path in [
        ("GET", job),
        ("GET", f"{job}/result"),
        ("DELETE", job),
        ("POST", f"{job}/cancel"),
    ]:
        assert api.request(method, f"/v1/jobs/{path}", headers=other).status_code == 404
    assert len(result(api, job)["u"]) == 2


def test_a_full_disk_fails_the_job_clearly_and_the_next_one_runs(start, monkeypatch):
    api = start()
    u0, usage = fields(api, 16), shutil.disk_usage("/")

    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(SampleWriter, "append", full)
        job = api.finished(submit(api, u0))
        patch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=10))
        assert api.post("/v1/jobs?model=wave", content=api.npy(u0)).status_code == 507
    assert (
        job["status"] == "failed" and "disk is full" in job["error"] and not files(api, job["id"])
    )
    assert api.finished(submit(api, u0))["status"] == "succeeded"


def test_results_expire(start):
    api = start(job_ttl_hours=1e-4)
    job = submit(api, fields(api, 2))
    api.until(f"/v1/jobs/{job}", lambda answer: answer.status_code == 404)
    api.until("/health/live", lambda _: not api.app.state.jobs.store.folder(job).exists())


def test_two_servers_share_one_state_and_run_each_job_once(start):
    servers = [start(), start()]
    u0 = fields(servers[0], 8)
    jobs = [submit(servers[index % 2], u0) for index in range(6)]
    for job in jobs:
        assert servers[1].finished(job)["status"] == "succeeded"
        assert len(result(servers[0], job)["u"]) == 8
    assert sum(server.metric("samples_total") for server in servers) == 48


def test_a_job_that_keeps_killing_the_server_is_given_up(start, tmp_path):
    with closing(JobStore(tmp_path / "state", 60)) as store:
        store.add(
            Job(
                "a",
                "",
                "wave",
                "v",
                '{"model": "wave"}',
                "{}",
                1,
                time.time(),
                attempts=runner.MAX_ATTEMPTS,
            )
        )
    assert "died" in start().finished("a")["error"]


def test_state_from_a_later_release_is_left_alone(tmp_path):
    JobStore(tmp_path, 60).close()
    with closing(sqlite3.connect(tmp_path / "jobs" / "jobs.sqlite")) as database:
        database.execute("PRAGMA user_version = 3")
    with pytest.raises(FieldcastError, match="format 3"):
        JobStore(tmp_path, 60)


def test_a_sample_of_a_file_becomes_a_request_body(api):
    u0 = fields(api, 3)
    answer = api.post("/v1/models/wave/inputs?sample=2&nu=0.1", content=api.npy(u0))
    assert answer.headers["fieldcast-samples"] == "3"
    np.testing.assert_array_equal(np.float32(answer.json()["inputs"]["u0"]), u0[2])
    assert api.post("/v1/models/wave/predict", content=answer.content).is_success
    assert api.post("/v1/models/wave/inputs?sample=3", content=api.npy(u0)).status_code == 422
