import io

import numpy as np
import pytest
import xarray

from app.jobs.studies import CHECKPOINT
from models.workflows.studies import session

ROCK = {"model": "rock", "kind": "uncertainty", "quantity": "peak:max(u)"}


def submit(api, **body):
    answer = api.post("/v1/studies", json=body)
    assert answer.status_code == 202, answer.text
    assert answer.headers["location"] == f"/v1/jobs/{answer.json()['id']}"
    return answer.json()["id"]


def result(api, job, **query):
    assert api.finished(job)["error"] is None
    return api.get(f"/v1/jobs/{job}/result", params=query)


def test_a_study_gives_what_requests_give_with_the_doubted_solved(api):
    a = np.stack([api.example("rock", seed)["a"] for seed in range(10)])
    a[4] *= 1000
    u = np.array(api.ask("rock", {"a": a}).json()["outputs"]["u"])
    job = submit(api, **ROCK, table={"a": a.tolist()}, vary=[])
    found = result(api, job).json()
    assert found["results"]["peak"]["mean"] == pytest.approx(u.max((1, 2)).mean(), rel=1e-4)
    record = api.finished(job)
    assert [record[name] for name in ("study", "done", "solved")] == ["uncertainty", 10, 1]
    assert "peak" in result(api, job, format="html").text
    with xarray.open_dataset(io.BytesIO(result(api, job, format="nc").content)) as fields:
        np.testing.assert_allclose(fields.u_mean, u.mean(0), rtol=1e-3, atol=1e-7)
    assert "one of json, html, nc" in result(api, job, format="csv").text


def test_the_solver_checks_an_optimum(api):
    asked = {"vary": "beta=5:9", "minimise": "max(u)", "n": 256}
    found = result(api, submit(api, model="points", kind="optimise", **asked)).json()["results"]
    # The equation only moves 1 + sin x along.
    assert found["quantities"]["max(u)"]["solver"] == pytest.approx(2, abs=1e-3)


@pytest.mark.parametrize(
    ("change", "status", "cause"),
    [
        ({"model": "stone"}, 404, "stone"),
        ({"kind": None}, 422, "kind"),
        ({"kind": "guess"}, 422, "'uncertainty'"),
        ({"n": 10**12}, 422, "100000000"),
        ({"solver": "x.py:f"}, 422, "unknown setting"),
        ({"base": "a.npz"}, 422, "an object"),
        ({"table": {"a": [1, 2]}}, 422, "shape"),
        ({"table": {"b": [1, 2]}}, 422, "does not take"),
        ({"vary": ["a=fields.npz"]}, 422, "expected a field"),
        ({"kind": "optimise", "minimise": "peak"}, 422, "numbers alone"),
    ],
)
def test_a_study_that_cannot_work_is_refused_at_once(api, change, status, cause):
    folders = set(api.app.state.jobs.store.root.iterdir())
    answer = api.post("/v1/studies", json=ROCK | change)
    assert (answer.status_code, cause in answer.text) == (status, True), answer.text
    assert set(api.app.state.jobs.store.root.iterdir()) == folders


def test_a_long_study_lets_requests_through_and_can_be_cancelled(api):
    job = submit(api, **ROCK, n=10**8, fallback="none")
    api.until(f"/v1/jobs/{job}", lambda answer: answer.json()["status"] == "running")
    assert api.ask("rock", api.example("rock")).is_success
    assert api.post(f"/v1/jobs/{job}/cancel").json()["status"] == "cancelled"
    api.until(
        "/health/live", lambda _: len(list(api.app.state.jobs.store.folder(job).iterdir())) < 2
    )


def test_a_study_goes_on_after_a_restart_to_the_same_answer(start, monkeypatch):
    monkeypatch.setattr(session, "MAX_CHUNK", 8)
    monkeypatch.setattr(session, "KEEP_SECONDS", 0)
    asked = {"model": "wave", "kind": "uncertainty", "n": 64, "fallback": "none"}
    first, keep, kept = start(), session.Session._keep, []

    def keep_and_stop(self, path, totals):
        keep(self, path, totals)
        kept.append(self.tally.evaluated)
        first.app.state.jobs._stopping |= len(kept) == 3

    monkeypatch.setattr(session.Session, "_keep", keep_and_stop)
    job = submit(first, **asked)
    first.app.state.jobs.join(60)
    assert (first.app.state.jobs.store.folder(job) / CHECKPOINT).is_file()
    second = start()
    resumed = result(second, job).json()
    assert kept == list(range(8, 65, 8))
    assert resumed == result(second, submit(second, **asked)).json()
