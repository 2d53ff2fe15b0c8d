"""Drive an ordinary Firefox build over WebDriver BiDi.

Playwright needs its own build of Firefox, or one newer than the extended support release.
"""

import asyncio
import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from types import SimpleNamespace

import aiohttp

COMMAND_TIMEOUT_SECONDS = 120
POLL_INTERVAL_SECONDS = 0.1
WEBDRIVER_KEYS = {"Enter": "\ue006", "ArrowLeft": "\ue012", "ArrowRight": "\ue014"}


class FirefoxPage:
    """A new tab, with the few methods of Playwright's `Page` that the tests need."""

    def __init__(self, send_command, viewport):
        self._context = send_command("browsingContext.create", type="tab")["context"]
        self._send_command = send_command
        self._send_command("browsingContext.setViewport", context=self._context, viewport=viewport)
        self.keyboard = SimpleNamespace(press=self._press_key, type=self._type_text)

    def goto(self, url):
        self._send_command(
            "browsingContext.navigate", context=self._context, url=url, wait="complete"
        )

    def close(self):
        self._send_command("browsingContext.close", context=self._context)

    def evaluate(self, expression):
        response = self._send_command(
            "script.evaluate",
            expression=f"JSON.stringify(({expression}) ?? null)",
            target={"context": self._context},
            awaitPromise=False,
        )
        assert response["type"] == "success", response["exceptionDetails"]["text"]
        return json.loads(response["result"]["value"])

    def wait_for_selector(self, selector, state, timeout):
        assert state == "attached"
        deadline = time.monotonic() + timeout / 1000
        while not self.evaluate(f"document.querySelector({json.dumps(selector)}) !== null"):
            assert time.monotonic() < deadline, f"no element matches {selector}"
            time.sleep(POLL_INTERVAL_SECONDS)

    def click(self, selector):
        element = f"document.querySelector({json.dumps(selector)})"
        self.evaluate(f"{element}.scrollIntoView({{ block: 'center' }})")
        box = self.evaluate(f"{element}.getBoundingClientRect()")
        x, y = int(box["x"] + box["width"] / 2), int(box["y"] + box["height"] / 2)
        actions = [{"type": name, "button": 0} for name in ("pointerDown", "pointerUp")]
        self._perform_actions("pointer", [{"type": "pointerMove", "x": x, "y": y}, *actions])

    def _press_key(self, key):
        self._type_text(WEBDRIVER_KEYS.get(key, key))

    def _type_text(self, text):
        actions = [{"type": name, "value": key} for key in text for name in ("keyDown", "keyUp")]
        self._perform_actions("key", actions)

    def _perform_actions(self, source_type, actions):
        source = {"type": source_type, "id": source_type, "actions": actions}
        self._send_command("input.performActions", context=self._context, actions=[source])


@contextmanager
def run_firefox(executable_path, profile_directory):
    """Start headless Firefox, and yield a function that sends a command and returns its result."""
    command = [executable_path, "--headless", "--no-remote", "--profile", profile_directory]
    command += ["--remote-debugging-port", "0"]
    server_file = profile_directory / "WebDriverBiDiServer.json"
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + COMMAND_TIMEOUT_SECONDS
            while not (server_file.exists() and server_file.stat().st_size):
                assert process.poll() is None, f"Firefox exited with status {process.returncode}"
                assert time.monotonic() < deadline, "Firefox didn't open its debugging port"
                time.sleep(POLL_INTERVAL_SECONDS)
            port = json.loads(server_file.read_text())["ws_port"]
            with _open_connection(f"ws://127.0.0.1:{port}/session") as send_command:
                send_command("session.new", capabilities={})
                yield send_command
        finally:
            process.terminate()


@contextmanager
def _open_connection(url):
    loop, command_ids = asyncio.new_event_loop(), count()
    executor = ThreadPoolExecutor(1)  # Playwright's event loop may be running in this thread.

    def run_coroutine(coroutine):
        return executor.submit(loop.run_until_complete, coroutine).result()

    async def open_socket():
        session = aiohttp.ClientSession()
        return session, await session.ws_connect(url)

    def send_command(method, **parameters):
        command = {"id": next(command_ids), "method": method, "params": parameters}
        run_coroutine(socket.send_json(command))
        response = run_coroutine(socket.receive_json(timeout=COMMAND_TIMEOUT_SECONDS))
        assert response["type"] == "success", response
        return response["result"]

    session, socket = run_coroutine(open_socket())
    try:
        yield send_command
    finally:
        run_coroutine(session.close())
        executor.shutdown()
        loop.close()
