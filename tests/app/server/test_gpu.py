from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest


@pytest.mark.cuda
def test_mixed_requests_at_once_give_on_a_gpu_what_they_give_on_the_cpu(api, start, toys):
    gpu = start(models=toys, device="auto")
    assert gpu.service.devices[0].type == "cuda" and not gpu.service.catalogue.failed
    a, u0 = api.example("rock")["a"], api.example("wave")["u0"]
    cases = [(name, api.example(name), "predict", {}) for name in ("flow", "points", "pair")]
    cases += [("rock", {"a": np.stack([a] * count)}, "predict", {}) for count in (1, 3, 20)]
    cases += [
        ("rock", {"a": 1000 * a}, "predict", {}),
        ("wave", {"u0": u0}, "solve", {}),
        ("wave", {"u0": u0}, "jvp", {"tangents": {"u0": u0}}),
        ("rock", {"a": a}, "hvp", {"tangents": {"a": a}, "cotangents": {"u": a}}),
    ]

    def ask(server, case):
        model, inputs, route, directions = case
        return server.ask(model, inputs, route, **directions).raise_for_status().json()

    expected = [ask(api, case) for case in cases]
    with ThreadPoolExecutor(8) as clients:
        answers = list(clients.map(lambda case: ask(gpu, case), cases * 4))
    for answer, truth in zip(answers, expected * 4, strict=True):
        assert answer.get("source") == truth.get("source")
        for name, value in truth["outputs"].items():
            gap = np.linalg.norm(np.subtract(answer["outputs"][name], value))
            assert gap <= 1e-3 * np.linalg.norm(value)
