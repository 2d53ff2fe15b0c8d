"""Create and run an aiohttp application with scenelab's access checks and shutdown behaviour."""

import socket
from collections.abc import Callable, Collection, Iterable

from aiohttp import web
from aiohttp.typedefs import Middleware

from scenelab.errors import ScenelabError
from scenelab.server.errors import convert_request_errors
from scenelab.server.host_check import create_host_check, is_loopback_host, parse_allowed_host
from scenelab.server.uploads import MAX_UPLOAD_BYTES

# After SIGTERM or SIGINT, aiohttp waits up to twice this long for open requests.
SHUTDOWN_TIMEOUT_SECONDS = 1.5


def serve_routes(
    add_routes: Callable[[web.Application], None],
    description: str,
    host: str = "127.0.0.1",
    port: int = 0,
    allowed_hosts: Iterable[str] = (),
) -> None:
    """Print `<description> at <URL>` on stdout, and serve requests until SIGTERM or SIGINT.

    Args:
        add_routes: Registers the handlers. One refuses a request by raising `RequestError`.
        description: The start of the printed line, such as `Serving sek.safetensors`.
        host: The address to listen on. On a loopback address, Host and Origin are checked.
        port: The TCP port, or 0 for a free one.
        allowed_hosts: The values of `--allow-host`.

    Raises:
        ScenelabError: An argument is invalid, or the port is in use.
    """
    allowed_hostnames = {parse_allowed_host(value) for value in allowed_hosts}
    with open_listener(host, port) as listener:
        bound_address, bound_port = listener.getsockname()[:2]
        # `host` may be another name for a loopback address, and the printed URL must work.
        application = create_application(bound_address, {*allowed_hostnames, host.lower()})
        add_routes(application)
        print(f"{description} at {format_url(host, bound_port)}", flush=True)
        run_application(application, listener)


def open_listener(host: str, port: int) -> socket.socket:
    """Return a TCP socket that listens on `host` and `port`. Port 0 selects a free one.

    Raises:
        ScenelabError: The address is invalid or in use.
    """
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise ScenelabError(
            f"can't listen on --host {host} and --port {port}: {error.strerror}"
        ) from None


def format_url(host: str, port: int) -> str:
    """Return the HTTP URL of `host` and `port`, with an IPv6 address in brackets."""
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def create_application(bound_address: str, allowed_hostnames: Collection[str]) -> web.Application:
    """Return an application without routes, whose handlers are cancelled if the client leaves.

    Args:
        bound_address: The listener's IP address. Host and Origin are checked only if it is a
            loopback address, because other machines may know the server by any name.
        allowed_hostnames: Names that the check admits besides the loopback names.
    """
    middlewares: list[Middleware] = [convert_request_errors]
    if is_loopback_host(bound_address):
        middlewares.append(create_host_check(allowed_hostnames))
    return web.Application(
        middlewares=middlewares,
        client_max_size=MAX_UPLOAD_BYTES,
        handler_args={"handler_cancellation": True},
    )


def run_application(application: web.Application, listener: socket.socket) -> None:
    """Serve `application` on `listener` until the process gets SIGTERM or SIGINT."""
    web.run_app(
        application,
        sock=listener,
        shutdown_timeout=SHUTDOWN_TIMEOUT_SECONDS,
        print=None,
        access_log=None,
    )
