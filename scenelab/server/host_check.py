"""Keep web pages from other sites away from a server on a loopback address.

A browser lets any page send requests to 127.0.0.1. The Origin header identifies such a page, and
the Host header reveals DNS rebinding, in which the page's own name resolves to 127.0.0.1.
"""

import ipaddress
import re
from collections.abc import Collection
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from scenelab.errors import ScenelabError
from scenelab.server.errors import RequestError


class Authority(NamedTuple):
    """A lower-case host name or IP address, and the port if one is given."""

    hostname: str
    port: int | None


def parse_allowed_host(value: str) -> str:
    """Return the host name in an `--allow-host` value, which may have a scheme and a port.

    Raises:
        ScenelabError: `value` has no valid host name.
    """
    authority = _parse_authority(value)
    if authority is None:
        raise ScenelabError(
            f"--allow-host {value!r} is not a host name; pass one such as photos.example.org"
        )
    return authority.hostname


def is_loopback_host(hostname: str) -> bool:
    """Return whether `hostname` is `localhost` or a loopback IP address, without a DNS lookup."""
    try:
        return ipaddress.ip_address(hostname).is_loopback
    except ValueError:
        return hostname == "localhost"


def create_host_check(allowed_hostnames: Collection[str]) -> Middleware:
    """Return middleware that refuses a foreign Host or Origin header with status 403.

    A Host must be a loopback name, and an Origin must be a loopback name with the Host's port.
    A request without these headers doesn't come from a web page, and is admitted.

    Args:
        allowed_hostnames: Further lower-case names to admit in both headers, with any port.
    """

    @web.middleware
    async def check_host(request: web.Request, handler: Handler) -> web.StreamResponse:
        host_header = request.headers.get("Host", "localhost")
        host = _parse_authority(host_header)
        if not host or not (host.hostname in allowed_hostnames or is_loopback_host(host.hostname)):
            raise _create_refusal("Host", host_header, host)

        origin_header = request.headers.get("Origin")
        if origin_header is not None:
            origin = _parse_authority(origin_header) if "://" in origin_header else None
            if not origin:
                raise _create_refusal("Origin", origin_header, None)
            is_own_page = is_loopback_host(origin.hostname) and origin.port == host.port
            if not (is_own_page or origin.hostname in allowed_hostnames):
                raise _create_refusal("Origin", origin_header, origin)
        return await handler(request)

    return check_host


def _parse_authority(text: str) -> Authority | None:
    """Parse `host`, `host:port` or a URL, and return None if it is malformed."""
    try:
        url = urlsplit(text if "://" in text else f"//{text}")
        hostname = (url.hostname or "").removesuffix(".").encode("idna").decode()
        port = url.port
    except ValueError:
        return None
    return Authority(hostname, port) if re.fullmatch(r"[\w.:-]+", hostname) else None


def _create_refusal(header_name: str, value: str, authority: Authority | None) -> RequestError:
    name = authority.hostname if authority else "NAME"
    if ":" in name:
        name = f"[{name}]"
    return RequestError(
        HTTPStatus.FORBIDDEN,
        f"the {header_name} header {value!r} is not this server's; "
        f"`scenelab serve` admits a proxy with --allow-host {name}",
    )
