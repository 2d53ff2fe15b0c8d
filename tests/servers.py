"""Run an aiohttp application on loopback, in a thread of the test process."""

import asyncio
import threading
from contextlib import contextmanager

from aiohttp import web

from scenelab.server.application import create_application, open_listener
from scenelab.server.host_check import parse_allowed_host


@contextmanager
def serve_in_thread(add_routes, configured_address="127.0.0.1", allowed_hosts=()):
    """Yield the server's URL. It listens on loopback whatever `configured_address` is."""
    allowed_hostnames = set(map(parse_allowed_host, allowed_hosts))
    application = create_application(configured_address, allowed_hostnames)
    add_routes(application)
    listener = open_listener("127.0.0.1", 0)
    runner = web.AppRunner(application, shutdown_timeout=0.05)
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    def run_coroutine(coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    try:
        run_coroutine(runner.setup())
        run_coroutine(web.SockSite(runner, listener).start())
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        run_coroutine(runner.cleanup())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
