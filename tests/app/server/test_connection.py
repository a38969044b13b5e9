"""What the server adds to uvicorn's HTTP/1.1, on raw sockets."""

import http.client
import select
import socket
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import numpy as np
import pytest

from app.http import connection

WAVE = b"/v1/models/wave/predict?fallback=none"
LIVE = b"GET /health/live HTTP/1.1\r\nHost: localhost\r\n\r\n"


class Raw:
    def __init__(self, client, file):
        self.send, self.file = client.sendall, file

    def answer(self, method="POST"):
        kept_open = SimpleNamespace(
            read=self.file.read, readline=self.file.readline, close=bool, flush=bool
        )
        answer = http.client.HTTPResponse(SimpleNamespace(makefile=lambda _: kept_open), 0, method)
        answer.begin()
        return answer, answer.read()


@contextmanager
def connected(api):
    with socket.create_connection(("127.0.0.1", api.base_url.port), timeout=60) as client:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with client.makefile("rb") as file:
            yield Raw(client, file)


@pytest.fixture
def raw(api):
    with connected(api) as client:
        yield client


@pytest.fixture(scope="module")
def cases(api):
    bodies = [api.npy(api.example("wave", seed)["u0"]) for seed in range(3)]
    return [(body, api.post(WAVE.decode(), content=body).content) for body in bodies]


def post(body, *headers, target=WAVE):
    lines = [
        b"POST %s HTTP/1.1" % target,
        b"Host: localhost",
        *headers,
        b"Content-Length: %d" % len(body),
    ]
    return b"\r\n".join([*lines, b"", body])


def in_chunks(body):
    chunks = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in (body[:9], body[9:]))
    trailer = b"0\r\n\r\n"
    head = b"POST %s HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n" % WAVE
    return head + chunks + trailer


@pytest.mark.parametrize("seed", range(5))
def test_requests_are_answered_in_order_however_their_bytes_are_cut(raw, cases, seed):
    rng = np.random.default_rng(seed)
    forms = [
        post,
        in_chunks,
        lambda body: post(body, target=b"http://127.0.0.1" + WAVE.replace(b"w", b"%77")),
    ]
    chosen = [cases[index] for index in rng.integers(3, size=12)]
    text = b"".join(forms[rng.integers(3)](body) for body, _ in chosen)
    for piece in np.split(np.frombuffer(text, "u1"), np.sort(rng.integers(len(text), size=40))):
        raw.send(piece)
    assert [raw.answer()[1] for _ in chosen] == [expected for _, expected in chosen]


def test_a_body_is_asked_for_only_if_it_is_wanted(raw, cases):
    body, expected = cases[0]
    raw.send(post(body, b"Expect: 100-continue")[: -len(body)])
    assert raw.file.read(25) == b"HTTP/1.1 100 Continue\r\n\r\n"
    raw.send(body)
    assert raw.answer()[1] == expected
    raw.send(post(body, b"Expect: 100-continue", target=b"/v1/models/no/predict")[: -len(body)])
    assert raw.file.readline() == b"HTTP/1.1 404 Not Found\r\n"


def test_an_offer_of_http_2_is_passed_over_and_the_body_kept(raw, cases):
    for body, expected in cases:
        raw.send(post(body, b"Connection: Upgrade, HTTP2-Settings", b"Upgrade: h2c"))
        assert raw.answer()[1] == expected


def test_an_early_refusal_reaches_a_client_that_sends_its_whole_body_first(raw):
    raw.send(post(bytes(2**24), target=b"/v1/models/no/predict"))
    assert raw.answer()[0].status == 404
    raw.send(LIVE)
    assert raw.answer()[0].status == 200


def test_head_has_no_body_and_a_wrong_method_is_told_the_right_ones(raw):
    raw.send(LIVE.replace(b"GET", b"HEAD") + LIVE.replace(b"GET", b"PUT"))
    assert raw.answer("HEAD")[0].getheader("content-length") == "17"
    answer, _ = raw.answer()
    assert (answer.status, answer.getheader("allow")) == (405, "GET, HEAD")


def test_a_head_without_end_is_refused(raw):
    raw.send(b"GET / HTTP/1.1\r\nHost: localhost\r\nCookie: ")
    with suppress(ConnectionError):
        while not select.select([raw.file], [], [], 0.01)[0]:
            raw.send(b"a" * 2**16)
    assert raw.answer()[0].status == 431


def test_a_connection_that_never_finishes_a_head_is_closed(api, raw, monkeypatch):
    raw.send(LIVE)
    raw.answer()
    monkeypatch.setattr(connection, "IDLE_SECONDS", 0)
    raw.send(b"GET /health/")
    assert raw.file.read() == b""
    with connected(api) as silent:
        assert silent.file.read() == b""


def test_an_answer_that_is_never_read_gives_its_memory_back(api, raw, monkeypatch):
    path = b"/v1/models/flow/predict?steps=300&fallback=none"
    monkeypatch.setattr(connection, "STALL_SECONDS", 0.2)
    raw.send(post(api.npy(np.stack([api.example("flow")["w0"]] * 64)), target=path))
    assert raw.file.readline() == b"HTTP/1.1 200 OK\r\n"
    api.until_metric("queue_bytes", lambda value: value == 0)
    assert len(raw.file.read()) < 64 * 300 * 16 * 16 * 4


@pytest.mark.parametrize("samples", [1, 700, 5000])
def test_a_client_that_leaves_is_noticed_whatever_the_size_of_its_body(api, held, samples):
    hold = held(api.service.catalogue["wave"].predictor, "estimate")
    with api.begin(WAVE.decode(), api.npy(np.zeros((samples, 32), np.float32))):
        assert hold.entered.wait(60)
    api.until_metric("queue_bytes", lambda value: value == 0)
