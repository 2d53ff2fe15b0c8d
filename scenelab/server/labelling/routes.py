"""The HTTP endpoints of the labelling page."""

import asyncio
import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import ValidationError

from scenelab.errors import ScenelabError, escape_control_characters
from scenelab.images import UnreadableImageError
from scenelab.parallel import get_cpu_count
from scenelab.report.thumbnails import encode_thumbnail
from scenelab.server.errors import RequestError
from scenelab.server.labelling.image_access import is_inside_directory
from scenelab.server.labelling.label_workspace import LabelWorkspace
from scenelab.server.labelling.messages import ClassCommand, Edit, Message, Screen, ScreenRequest
from scenelab.server.labelling.review_workspace import ReviewWorkspace
from scenelab.server.uploads import UploadReader
from scenelab.web.pages import render_page

type Workspace = LabelWorkspace | ReviewWorkspace

PREVIEW_SIZES = {"small": 384, "large": 1600}  # The long side, in pixels.
# A browser sends no Origin header for a foreign page's <img> or <iframe>, so these refuse them.
RESPONSE_HEADERS = {
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "private, no-cache",
}


def add_workspace_routes(application: web.Application, workspaces: Sequence[Workspace]) -> None:
    """Serve each workspace's page at /label or /review, and the first one's also at /."""
    application.middlewares.append(_convert_errors)
    application.on_response_prepare.append(_add_response_headers)
    for workspace in workspaces:
        other_modes = [other.mode for other in workspaces if other is not workspace]
        routes = WorkspaceRoutes(workspace, other_mode=next(iter(other_modes), None))
        routes.add_routes(application)
        if workspace is workspaces[0]:
            application.router.add_get("/", routes.get_page)


def get_api_prefix(workspace: Workspace) -> str:
    """Return the start of the workspace's URL paths.

    It depends on the directory, so that a tab left open can't write to another one that is later
    served on the same port.
    """
    key = os.fsencode(workspace.mode + os.path.realpath(workspace.root))
    return f"/api/{hashlib.sha256(key).hexdigest()[:12]}"


class WorkspaceRoutes:
    """The handlers of one workspace. `other_mode` is that of another, which its page links to."""

    def __init__(self, workspace: Workspace, other_mode: str | None) -> None:
        self._workspace = workspace
        self._prefix = get_api_prefix(workspace)
        self._upload_reader = UploadReader()
        # Saving a decision must not wait behind a screen's previews.
        self._preview_executor = ThreadPoolExecutor(get_cpu_count())
        self._page = render_page(
            "label",
            {"connect-src": "'self'", "img-src": "'self' data:"},
            directory_name=os.fsencode(workspace.root.resolve().name).decode(errors="replace"),
            mode=workspace.mode,
            other_mode=other_mode,
            workspace_id=self._prefix.removeprefix("/api/"),
        )

    def add_routes(self, application: web.Application) -> None:
        """Register the handlers."""
        router, prefix = application.router, self._prefix
        router.add_get(f"/{self._workspace.mode}", self.get_page)
        router.add_get(f"{prefix}/workspace", self.get_summary)
        router.add_get(f"{prefix}/image", self.get_preview)
        router.add_post(f"{prefix}/screen", self.post_screen)
        router.add_post(f"{prefix}/edit", self.post_edit)
        if isinstance(self._workspace, LabelWorkspace):
            router.add_get(f"{prefix}/estimate", self.get_estimate)
            router.add_post(f"{prefix}/classes", self.post_class_command)
            router.add_post(f"{prefix}/search-by-file", self.post_search_file)

    async def get_page(self, _: web.Request) -> web.Response:
        return web.Response(text=self._page, content_type="text/html")

    async def get_summary(self, _: web.Request) -> web.Response:
        return _build_response(await asyncio.to_thread(self._workspace.build_summary))

    async def get_estimate(self, _: web.Request) -> web.Response:
        assert isinstance(self._workspace, LabelWorkspace)
        return web.json_response(await asyncio.to_thread(self._workspace.estimate_score))

    async def get_preview(self, request: web.Request) -> web.Response:
        """Answer with a new JPEG of a listed image. No file is ever sent as it is."""
        relative_path, size_name = request.query.get("path", ""), request.query.get("size", "small")
        if size_name not in PREVIEW_SIZES:
            raise RequestError(HTTPStatus.BAD_REQUEST, f"size={size_name!r} is not small or large")
        path = self._find_image(relative_path)
        status = path.stat()
        etag = f"{status.st_mtime_ns}-{status.st_size}"
        if any(known.value == etag for known in request.if_none_match or ()):
            return web.Response(status=HTTPStatus.NOT_MODIFIED)
        jpeg = await asyncio.get_running_loop().run_in_executor(
            self._preview_executor, encode_thumbnail, path, PREVIEW_SIZES[size_name]
        )
        return web.Response(body=jpeg, content_type="image/jpeg", headers={"ETag": f'"{etag}"'})

    async def post_screen(self, request: web.Request) -> web.Response:
        screen_request = ScreenRequest.model_validate_json(await request.read())
        screen = await asyncio.to_thread(self._workspace.build_screen, screen_request)
        return await self._build_screen_response(screen)

    async def post_search_file(self, request: web.Request) -> web.Response:
        assert isinstance(self._workspace, LabelWorkspace)
        screen_request = ScreenRequest.model_validate(dict(request.query))
        upload = await self._upload_reader.read_upload(request)
        screen = await asyncio.to_thread(self._workspace.search_images, screen_request, upload.data)
        return await self._build_screen_response(screen)

    async def post_edit(self, request: web.Request) -> web.Response:
        edit = Edit.model_validate_json(await request.read())
        return _build_response(await asyncio.to_thread(self._workspace.apply_edit, edit))

    async def post_class_command(self, request: web.Request) -> web.Response:
        assert isinstance(self._workspace, LabelWorkspace)
        command = ClassCommand.model_validate_json(await request.read())
        return _build_response(
            await asyncio.to_thread(self._workspace.apply_class_command, command)
        )

    async def _build_screen_response(self, screen: Screen) -> web.Response:
        summary = await asyncio.to_thread(self._workspace.build_summary)
        return web.json_response({"screen": screen.model_dump(), "workspace": summary.model_dump()})

    def _find_image(self, relative_path: str) -> Path:
        root = self._workspace.root
        path = root / relative_path
        # A listed file may since have been replaced by a symlink.
        is_listed = self._workspace.has_image(relative_path)
        if not (is_listed and is_inside_directory(path, root) and path.is_file()):
            message = f"path={relative_path!r} is not an image of this directory"
            raise RequestError(HTTPStatus.NOT_FOUND, message)
        return path


def _build_response(message: Message) -> web.Response:
    return web.json_response(message.model_dump())


@web.middleware
async def _convert_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ValidationError as error:
        detail = error.errors()[0]
        field = ".".join(map(str, detail["loc"])) or "the request"
        raise RequestError(HTTPStatus.BAD_REQUEST, f"{field}: {detail['msg']}") from None
    except (ScenelabError, UnreadableImageError) as error:
        raise RequestError(HTTPStatus.BAD_REQUEST, str(error)) from None
    except OSError as error:
        message = escape_control_characters(error)
        raise RequestError(HTTPStatus.INTERNAL_SERVER_ERROR, message) from None


async def _add_response_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(RESPONSE_HEADERS)
