"""The engine is held still by the tests, so that what waits behind it does not depend on timing."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
import torch

from app.runtime import batching, passes
from app.runtime.extents import Extent, measure
from app.runtime.served import PASS_SECONDS, PassTimes
from models.inference.prediction import Policy


@pytest.fixture
def clients():
    with ThreadPoolExecutor(16) as pool:
        yield pool


def predictor(api, index=0):
    return api.service.catalogue["wave"].predictors[index]


def line_up(api, clients, hold, bodies, **params):
    """One request takes the engine; these then wait behind it."""
    clients.submit(api.ask, "wave", api.example("wave"))
    assert hold.entered.wait(30)
    answers = [
        clients.submit(api.ask, "wave", body, params={"fallback": "none"} | params)
        for body in bodies
    ]
    api.until("/health/live", lambda _: api.service.batcher.waiting == len(bodies))
    return answers


def test_waiting_requests_share_a_pass_by_shape_and_get_their_own_answers(start, clients, held):
    api = start()
    bodies = [api.example("wave", seed) for seed in range(5)]
    bodies += [{"u0": 1e4 * bodies[0]["u0"]}, {"u0": bodies[0]["u0"][:17]}]
    alone = [api.ask("wave", body, params={"fallback": "none"}).json() for body in bodies]
    hold = held(predictor(api), "estimate")
    answers = line_up(api, clients, hold, bodies)
    api.assume_seconds_per_sample(1e-9)
    assert api.ask("wave", {"u0": [1, "two"]}).status_code == 422
    hold.release.set()
    for answer, expected in zip(answers, alone, strict=True):
        document = answer.result().json()
        np.testing.assert_allclose(document["outputs"]["u"], expected["outputs"]["u"], 1e-4, 1e-6)
        assert document["error_bound"] == pytest.approx(expected["error_bound"], rel=1e-3)
    assert sorted(len(batch) for (batch,) in hold.calls) == [1, 1, 6]


@pytest.mark.parametrize(("patience", "wakings"), [(1e9, [5]), (0, [1, 2, 3, 4, 5])])
def test_the_engine_is_woken_once_requests_stop_coming(api, monkeypatch, patience, wakings):
    model, woken = api.service.catalogue["wave"], []
    monkeypatch.setattr(batching, "GATHER_SECONDS", patience)

    async def one_each_turn():
        batcher = batching.Batcher([], 1.0, api.service.metrics)
        monkeypatch.setattr(batcher._changed, "notify_all", lambda: woken.append(batcher.waiting))
        batcher.start()
        for turn in range(20):
            if turn < 5:
                extent = measure(model.signature, model.probe)
                batcher.submit(model, model.probe, extent, Policy(), background=True)
            await asyncio.sleep(0)

    asyncio.run(one_each_turn())
    assert woken == wakings


def test_a_pass_takes_the_quantities_of_all_its_requests_at_once(start, clients, held):
    api, asked = start(), {"quantity": "top:max(u)", "fallback": "none"}
    bodies = [api.example("wave", seed) for seed in range(3)]
    alone = [api.ask("wave", body, params=asked).json()["quantities"]["top"] for body in bodies]
    hold, selections = held(predictor(api), "estimate"), held(predictor(api), "select")
    selections.release.set()
    answers = line_up(api, clients, hold, bodies, **asked)
    api.assume_seconds_per_sample(1e-9)
    hold.release.set()
    for answer, expected in zip(answers, alone, strict=True):
        assert answer.result().json()["quantities"]["top"] == pytest.approx(expected, rel=1e-3)
    assert [len(batch) for batch, *_ in selections.calls] == [1, 3]


@pytest.mark.parametrize("error", [ValueError("bug"), torch.OutOfMemoryError("out of memory")])
def test_a_failure_in_the_engine_fails_only_the_request_concerned(
    start, clients, held, monkeypatch, error
):
    api = start()
    estimate = predictor(api).estimate

    def fragile(batch):
        if (batch.inputs["u0"] == 42).any():
            raise error
        return estimate(batch)

    monkeypatch.setattr(predictor(api), "estimate", fragile)
    good, hold = api.example("wave"), held(predictor(api), "estimate")
    answers = line_up(api, clients, hold, [good, {"u0": np.full(32, 42)}, good])
    hold.release.set()
    assert [answer.result().status_code for answer in answers] == [200, 500, 200]
    assert ("memory" in answers[1].result().text) == ("memory" in str(error))
    assert api.ask("wave", good).is_success and api.get("/health/ready").is_success


def test_readiness_fails_while_the_engine_cannot_work(start, monkeypatch):
    api = start()
    monkeypatch.setattr(batching, "PROBE_SECONDS", 0.02)
    with monkeypatch.context() as broken:
        broken.setattr(predictor(api), "estimate", lambda batch: 1 / 0)
        assert api.ask("wave", api.example("wave")).status_code == 500
        api.until("/health/ready", lambda answer: answer.status_code == 503)
        assert api.get("/v2/health/ready").status_code == 503
        assert api.get("/health/live").is_success
    api.until("/health/ready", lambda answer: answer.is_success)


def test_readiness_fails_while_the_engine_is_stuck(start, clients, held, monkeypatch):
    api = start()
    hold = held(predictor(api), "estimate")
    line_up(api, clients, hold, [])
    assert api.get("/health/ready").is_success
    monkeypatch.setattr(batching, "STUCK_SECONDS", 0)
    assert "has not answered" in api.get("/health/ready").json()["detail"]
    hold.release.set()


def test_work_for_a_client_that_has_left_is_dropped(start, clients, held):
    api = start()
    body, hold = api.npy(np.zeros((7, 32))), held(predictor(api), "estimate")
    line_up(api, clients, hold, [])
    with pytest.raises(httpx.ReadTimeout):
        api.post("/v1/models/wave/predict", content=body, timeout=0.3)
    api.until("/metrics", lambda answer: 'status="499"' in answer.text)
    hold.release.set()
    assert api.ask("wave", api.example("wave")).is_success
    assert [len(batch) for (batch,) in hold.calls] == [1, 1]
    assert api.service.batcher.waiting == 0


def test_a_long_batch_is_spread_over_every_device_and_put_back_in_order(start, clients, held):
    api = start(device="cpu,cpu")
    u0 = np.stack([api.example("wave", seed)["u0"] for seed in range(12)])
    expected = [api.ask("wave", {"u0": one}).json()["outputs"]["u"] for one in u0]
    holds = [held(predictor(api, index), "estimate") for index in range(2)]
    api.assume_seconds_per_sample(PASS_SECONDS / 3)
    answer = clients.submit(api.ask, "wave", {"u0": u0})
    assert all(hold.entered.wait(30) for hold in holds)
    for hold in reversed(holds):
        hold.release.set()
    np.testing.assert_allclose(answer.result().json()["outputs"]["u"], expected, 1e-4, 1e-6)


def test_a_short_request_does_not_wait_for_the_end_of_a_long_one(start, clients, held):
    api = start()
    u0, hold = api.example("wave")["u0"], held(predictor(api), "estimate")
    api.assume_seconds_per_sample(PASS_SECONDS / 4.5)
    long = clients.submit(api.ask, "wave", {"u0": [u0] * 16})
    assert hold.entered.wait(30)
    short = clients.submit(api.ask, "wave", {"u0": u0})
    api.until("/health/live", lambda _: api.service.batcher.waiting == 2)
    hold.release.set()
    assert long.result().is_success and short.result().is_success
    assert [len(batch) for (batch,) in hold.calls] == [4, 4, 1, 4, 4]


def test_a_coarse_grid_is_not_assumed_cheap_until_it_has_been_timed():
    trained, coarse, fine = (Extent(((n,),), 1, 2 * n, n, n) for n in (100, 2, 1000))
    times = PassTimes(trained, 1.0)
    assert (times.seconds(coarse), times.seconds(fine)) == (1, 10)
    times.observe(coarse, 0.02)
    times.observe(trained, 50)
    assert (times.seconds(coarse), times.seconds(trained)) == (0.02, 1.5)


@pytest.mark.parametrize(("fixed_cost", "least", "most"), [(False, 1, 1), (True, 200, 256)])
def test_passes_grow_until_they_repay_a_fixed_cost(fixed_cost, least, most):
    step, rollout = (Extent(((64,),), n, 64 + 64 * n, 64 * n, 64) for n in (1, 10))
    times = PassTimes(step, 0.008, fixed_cost)
    for _ in range(20):
        count = max(1, int(times.samples_in_pass(rollout)))
        times.observe(rollout, (0.08 + 0.001 * count) / count)
    assert least <= count <= most


def test_slow_work_leaves_no_thread_that_has_used_torch(api):
    pool = api.service.solvers
    assert not asyncio.run(pool.run(threading.current_thread)).is_alive()
    with pytest.raises(ZeroDivisionError):
        asyncio.run(pool.run(divmod, 1, 0))


def test_a_slow_solver_does_not_hold_up_the_surrogate(start, clients, held):
    api = start()
    body, hold = api.example("wave"), held(predictor(api), "settle")
    slow = [clients.submit(api.ask, "wave", body, params={"tolerance": 1e-4}) for _ in range(6)]
    api.until("/health/live", lambda _: api.service.solvers.taken == 6)
    assert api.ask("wave", body).json()["source"] == "surrogate"
    api.service.solvers.places = 6
    assert api.ask("wave", body, "solve").status_code == 503
    hold.release.set()
    assert {answer.result().json()["source"] for answer in slow} == {"solver"}


def test_too_much_queued_work_is_a_503_before_the_body_is_decoded(start, clients, held):
    api = start(max_wait=1)
    hold = held(predictor(api), "estimate")
    api.assume_seconds_per_sample(1)
    answers = line_up(api, clients, hold, [api.example("wave")] * 5)
    refused = api.post("/v1/models/wave/predict", content=b"not even JSON")
    assert refused.status_code == 503 and int(refused.headers["retry-after"]) >= 1
    assert api.metric("queue_requests") == 5 and api.get("/health/ready").is_success
    hold.release.set()
    assert all(answer.result().is_success for answer in answers)
    assert api.ask("wave", api.example("wave")).is_success


def test_too_many_queued_bytes_are_a_503_and_are_given_back(start, clients, held):
    api = start(max_queue_mb=0.2)
    hold = held(predictor(api), "estimate")
    line_up(api, clients, hold, [])
    assert api.post("/v1/models/wave/predict", content=bytes(200_000)).status_code == 503
    hold.release.set()
    api.until("/metrics", lambda answer: "fieldcast_queue_bytes 0.0" in answer.text)
    assert api.post("/v1/models/wave/predict", content=bytes(200_000)).status_code == 422


def test_one_models_full_queue_does_not_shut_out_another(start, toys, clients, held):
    api = start(models=toys, max_wait=1)
    hold = held(predictor(api), "estimate")
    api.assume_seconds_per_sample(1)
    line_up(api, clients, hold, [api.example("wave")] * 5)
    assert api.post("/v1/models/wave/predict", content=b"?").status_code == 503
    assert api.post("/v1/models/rock/predict", content=b"?").status_code == 400
    hold.release.set()


@pytest.fixture
def stepwise(start, toys, monkeypatch):
    """A server on which every rollout takes one step a turn."""
    monkeypatch.setattr(passes, "PASS_SECONDS", 0)
    return start(models=toys)


def test_a_rollout_split_by_steps_gives_the_answer_of_one_pass(api, request):
    w0 = np.stack([api.example("flow", seed)["w0"] for seed in range(3)])
    # Later, this untrained model's bounds are over 30 and change with the rounding of its input.
    options = {"steps": 9, "fallback": "none"}
    whole = api.ask("flow", {"w0": w0}, params=options).json()
    split = request.getfixturevalue("stepwise").ask("flow", {"w0": w0}, params=options).json()
    np.testing.assert_allclose(split["outputs"]["w"], whole["outputs"]["w"], 1e-4, 1e-5)
    np.testing.assert_allclose(split["error_bound"], whole["error_bound"], 1e-3)


def test_a_short_request_passes_a_rollout_that_has_begun(stepwise, clients, held, monkeypatch):
    api, flow = stepwise, stepwise.service.catalogue["flow"].predictor
    bodies = {name: api.example(name) for name in ("flow", "wave")}
    steps, estimate, seen = held(flow, "advance"), predictor(api).estimate, []
    monkeypatch.setattr(
        predictor(api), "estimate", lambda batch: seen.append(len(steps.calls)) or estimate(batch)
    )
    long = clients.submit(api.ask, "flow", bodies["flow"], params={"steps": 50, "fallback": "none"})
    assert steps.entered.wait(30)
    short = clients.submit(api.ask, "wave", bodies["wave"])
    api.until("/health/live", lambda _: api.service.batcher.waiting == 1)
    steps.release.set()
    assert short.result().is_success and long.result().is_success
    assert seen[0] <= 2 and len(steps.calls) == 50


def test_a_rollout_that_can_only_be_refused_stops_at_its_first_doubt(stepwise, held):
    api, flow = stepwise, stepwise.service.catalogue["flow"]
    steps = held(flow.predictor, "advance")
    steps.release.set()
    flow.times.seconds = lambda extent: 10.0
    strange = {"w0": 1e3 * api.example("flow")["w0"]}
    answer = api.ask("flow", strange, params={"steps": 1000}).json()
    assert answer["type"] == "urn:fieldcast:refused" and "solver" in answer["reason"]
    assert len(steps.calls) == 1 and api.metric("refusals_total") == 1
