import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch

from benchmarks import catalogue, page
from benchmarks.clients import Target, ask, requests_per_second
from benchmarks.error_cost import Trial, rival_of, winner
from benchmarks.harness import median_seconds


def result(*rows, **more):
    return {"hardware": "an abacus", "versions": "v1", "command": "count", "rows": rows, **more}


def run(method, error, cost):
    return {"Problem": "heat", "Method": method, "Error": error, "Cost (ms)": cost}


def test_the_page_shows_what_was_measured_and_admits_the_rest(tmp_path):
    rows = {"Grid": "a|b", "Ratio": 5.4321}, {"Grid": "c", "Ratio": None}, {"Mean": 12345.6}
    catalogue.store(tmp_path, "cpu", "operators", result(*rows, unfinished=True))
    runs = run("heat-fno", 0.01, 1.0), run("solver, 8", 0.1, 0.5), run("solver, 16", 0.001, 2.0)
    catalogue.store(tmp_path, "cuda", "error_cost", result(*runs))
    page.write(tmp_path, tmp_path / "docs" / "page.md")
    text = (tmp_path / "docs" / "page.md").read_text(encoding="utf-8")
    assert "**CPU:** an abacus, v1; `count`. The run stopped early" in text
    assert "| a\\|b | 5.43 |\n| c | unmeasured |\n\n| Mean |\n| --- |\n| 12,300 |" in text
    sections = sum(len(catalogue.benchmark(name).seconds) for name in catalogue.NAMES)
    assert text.count(":** unmeasured.") == sections - 2
    assert "(images/error-cost-cuda.svg)" in text
    assert "heat-fno" in (tmp_path / "docs" / "images" / "error-cost-cuda.svg").read_text()


@pytest.mark.parametrize(
    ("value", "text"),
    [(0.0, "0"), (3.2e-7, "3.2e-7"), (0.00123, "0.00123"), (5.0, "5.00"), (99.96, "100")],
)
def test_figures_have_three_digits(value, text):
    assert page.cell(value) == text


@pytest.mark.parametrize(
    ("error", "cost", "verdict"),
    [
        (0.01, 1, "the model, by 2.0×"),
        (0.2, 2, "**the solver**, by 4.0×"),
        (1e-5, 16, "on accuracy, at 2.0 times the cost"),
        (1e-5, 2, "on accuracy and by 4.0×"),
    ],
)
def test_a_model_meets_the_cheapest_solver_that_is_as_accurate(error, cost, verdict):
    runs = (0.1, 0.5), (1e-3, 2), (1e-4, 8)
    rival = rival_of(error, [Trial({}, *each, work=None, count=1) for each in runs])
    assert verdict in winner(rival.cost / cost, rival.error <= error)


def test_sides_take_turns_and_the_warm_up_is_not_counted(monkeypatch):
    now, calls = [0.0], []
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    def side(name, seconds):
        now[0] += seconds if name in calls else 1000
        calls.append(name)

    sides = {"a": lambda: side("a", 1), "b": lambda: side("b", 3)}
    assert median_seconds(sides, 7, torch.device("cpu")) == {"a": 1, "b": 3}
    assert calls == ["a", "b"] * 3


class Echo(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200 if self.path == "/" else 503)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def test_the_client_reads_whole_answers_and_counts_no_failure():
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            target = Target([server.server_port], "/", "text/plain", bytes(range(256)) * 2000)
            assert ask(target) == target.body
            with pytest.raises(RuntimeError, match="503"):
                requests_per_second(target._replace(path="/busy", body=b""), 2, 0.01)
        finally:
            server.shutdown()
