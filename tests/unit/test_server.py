"""The prediction server's HTTP behaviour, in-process on loopback with a stub model."""

import socket
import threading
import time
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import requests

from scenelab.model import Prediction
from scenelab.parallel import get_cpu_count
from scenelab.server import uploads
from scenelab.server.prediction import MAX_QUEUED_REQUESTS, PredictionService
from tests.servers import serve_in_thread

QUEUE_CAPACITY = MAX_QUEUED_REQUESTS + get_cpu_count()


class StubModel:
    """Records each call, and blocks while `may_finish` is cleared."""

    method = "bow"
    task = "multiclass"
    stored = SimpleNamespace(compute_digest=lambda: "digest")
    classes = ("city", "forest")
    decision_policy = SimpleNamespace(note="")

    def __init__(self):
        self.calls = []
        self.may_finish = threading.Event()
        self.may_finish.set()

    def predict(self, data, top, *, explain, use_all_cores):
        self.calls.append((data, use_all_cores))
        self.may_finish.wait(20)
        return [Prediction("city", 1.0, [("city", 1.0)], decision="accept")]


@contextmanager
def run_stub_server(configured_address="127.0.0.1", allowed_hosts=()):
    service = PredictionService(StubModel())
    with serve_in_thread(service.add_routes, configured_address, allowed_hosts) as url:
        try:
            yield SimpleNamespace(
                service=service, model=service.model, port=urlsplit(url).port, url=url
            )
        finally:
            service.model.may_finish.set()


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def server():
    with run_stub_server() as stub_server:
        yield stub_server


def start_upload(server, content_length, body=b""):
    """Send the headers and `body`, and return the open connection."""
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=10)
    head = f"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {content_length}\r\n\r\n"
    connection.sendall(head.encode() + body)
    return connection


def post_image(server, data=b"image", **options):
    return requests.post(f"{server.url}/predict", data, timeout=10, **options)


def wait_until(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("host", "origin", "expected_status"),
    [
        ("127.0.0.1:8000", None, 200),
        ("LOCALHOST:9000", "http://localhost:9000", 200),
        ("[::1]:8000", "http://[::1]:8000", 200),
        ("other.example", None, 403),
        ("other.example:8000", "http://other.example:8000", 403),
        ("localhost.other.example", None, 403),
        ("localhost:port", None, 403),
        ("localhost:8000", "https://other.example", 403),
        ("localhost:8000", "http://localhost:3000", 403),
        ("localhost:8000", "null", 403),
        ("proxy.example", "https://proxy.example", 200),
        ("localhost:8000", "https://proxy.example:8443", 200),
        ("proxy.example", "https://other.example", 403),
    ],
)
def test_loopback_server_admits_only_own_and_allowed_names(host, origin, expected_status):
    with run_stub_server(allowed_hosts=["https://Proxy.example:443"]) as server:
        response = post_image(server, headers={"Host": host, "Origin": origin})
    assert response.status_code == expected_status
    if expected_status == 403:
        assert "--allow-host" in response.json()["error"]
        assert server.model.calls == []


def test_foreign_host_is_refused_on_every_route(server):
    for route in ("/", "/health"):
        response = requests.get(server.url + route, headers={"Host": "other.example:80"})
        assert response.status_code == 403
        assert response.json()["error"].endswith("--allow-host other.example")


def test_server_for_other_machines_admits_any_name():
    with run_stub_server(configured_address="0.0.0.0") as server:
        assert post_image(server, headers={"Host": "other.example"}).ok


def test_form_gives_its_one_file_and_name(server):
    data = bytes(range(256)) * 1000
    response = post_image(server, {"note": "text"}, files={"image": ("é.jpg", data)})
    assert response.json()["path"] == "é.jpg"
    assert server.model.calls == [(data, True)]


def test_malformed_request_gets_400(server):
    for options in (
        {"data": None, "files": {"path": (None, "city/0.jpg")}},
        {"data": None, "files": {"a": ("a.jpg", b"a"), "b": ("b.jpg", b"b")}},
        {"data": b"--x\r\nbroken", "headers": {"Content-Type": "multipart/form-data; boundary=x"}},
        {"params": {"top": "0"}},
    ):
        response = post_image(server, **options)
        assert (response.status_code, list(response.json())) == (400, ["error"])
    assert server.model.calls == []


def test_request_for_another_model_gets_409(server):
    digest = requests.get(f"{server.url}/health").json()["model"]
    assert post_image(server, params={"model": digest}).ok
    assert post_image(server, params={"model": "earlier"}).status_code == 409


def test_oversized_upload_gets_413(server):
    with start_upload(server, uploads.MAX_UPLOAD_BYTES + 1) as connection:
        assert b" 413 " in connection.recv(100)
    chunks = (bytes(10**6) for _ in range(uploads.MAX_UPLOAD_BYTES // 10**6 + 1))
    assert post_image(server, chunks).status_code == 413


def test_stalled_uploads_do_not_fill_the_queue(server):
    with ExitStack() as connections:
        for _ in range(2 * QUEUE_CAPACITY):
            connections.enter_context(start_upload(server, 10, b"half"))
        requests.get(f"{server.url}/health")
        assert post_image(server).ok


def test_stalled_upload_times_out_and_releases_its_memory(server, monkeypatch):
    monkeypatch.setattr(uploads, "IDLE_TIMEOUT_SECONDS", 1)
    monkeypatch.setattr(uploads, "MAX_BUFFERED_BYTES", 100)
    with start_upload(server, 100, bytes(99)) as connection:
        wait_until(lambda: post_image(server).status_code == 503)
        assert b" 408 " in connection.recv(100)
        assert post_image(server).ok


def test_full_queue_gets_503_and_disconnects_cancel_queued_jobs(server):
    server.model.may_finish.clear()
    with ExitStack() as connections:
        for _ in range(QUEUE_CAPACITY):
            connections.enter_context(start_upload(server, 5, b"image"))
        wait_until(lambda: len(server.service.pending_jobs) == QUEUE_CAPACITY)
        wait_until(lambda: len(server.model.calls) == get_cpu_count())
        response = post_image(server)
        assert (response.status_code, response.headers["Retry-After"]) == (503, "1")

    wait_until(lambda: len(server.service.pending_jobs) == get_cpu_count())
    server.model.may_finish.set()
    wait_until(lambda: not server.service.pending_jobs)
    assert [use_all_cores for _, use_all_cores in server.model.calls].count(True) == 1
    assert len(server.model.calls) == get_cpu_count()
    assert post_image(server).ok
    assert server.model.calls[-1] == (b"image", True)
