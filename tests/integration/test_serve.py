"""`scenelab serve` as a process on loopback, with a real backbone."""

import json
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
import requests

from tests.commands import BOW_MODEL_PATH, invoke_command

SEK_MODEL_PATH = BOW_MODEL_PATH.with_name("vit-linear.safetensors")


@contextmanager
def run_server(model_path, *options):
    """Yield the server's process and its URL."""
    command = ["scenelab", "serve", model_path, "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().split()[-1]
        finally:
            process.kill()


@pytest.fixture(scope="module")
def url():
    with run_server(SEK_MODEL_PATH, "--allow-host", "proxy.example") as (_, server_url):
        yield server_url


def test_concurrent_clients_get_the_records_of_predict(url, dataset_directory):
    assert url.startswith("http://127.0.0.1:")
    assert requests.get(f"{url}/health").json()["status"] == "ok"
    paths = sorted(dataset_directory.glob("*/[0-4].jpg"))
    output = invoke_command("predict", SEK_MODEL_PATH, *paths, "--json").stdout
    # A request that gets every core rounds differently from one that gets one core.
    expected = [
        json.loads(line, parse_float=lambda text: pytest.approx(float(text), abs=1e-6))
        for line in output.splitlines()
    ]

    def post_image(path):
        return requests.post(f"{url}/predict", path.read_bytes()).json() | {"path": str(path)}

    with ThreadPoolExecutor(8) as clients:
        assert list(clients.map(post_image, paths)) == expected
    response = requests.post(f"{url}/predict", files={"image": ("a.jpg", paths[0].read_bytes())})
    assert response.json() == expected[0] | {"path": "a.jpg"}


def test_body_that_is_no_image_gets_400_and_is_not_read_as_a_path(url, dataset_directory):
    path = dataset_directory / "city/0.jpg"
    for body in (b"", path.read_bytes()[:900], str(path)):
        response = requests.post(f"{url}/predict", body)
        assert (response.status_code, list(response.json())) == (400, ["error"])


def test_allow_host_option_admits_only_its_name(url):
    assert requests.get(f"{url}/health", headers={"Host": "proxy.example"}).status_code == 200
    assert requests.get(f"{url}/health", headers={"Host": "other.example"}).status_code == 403


def test_uploads_are_not_cached(cache, dataset_directory):
    def read_cache():
        return {path: path.read_bytes() for path in cache.rglob("*") if path.is_file()}

    with run_server(BOW_MODEL_PATH) as (process, url):
        expected = read_cache()
        image_data = (dataset_directory / "city/0.jpg").read_bytes()
        assert requests.post(f"{url}/predict?preview", image_data).ok
        process.terminate()
        process.wait(timeout=8)
    assert read_cache() == expected
    invoke_command("predict", BOW_MODEL_PATH, dataset_directory / "city/0.jpg")
    assert read_cache() != expected


def test_sigterm_stops_the_server_despite_a_stalled_upload():
    with (
        run_server(BOW_MODEL_PATH) as (process, url),
        socket.create_connection(("127.0.0.1", urlsplit(url).port)) as connection,
    ):
        connection.sendall(
            b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n"
        )
        requests.get(f"{url}/health")
        process.terminate()
        assert process.wait(timeout=8) == 0
