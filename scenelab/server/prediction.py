"""The prediction server's routes. A request carries an image's bytes, never a path or a URL."""

import asyncio
import base64
import io
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from http import HTTPStatus
from typing import Any, NamedTuple

from aiohttp import web
from PIL import Image

from scenelab.export.evidence import select_evidence
from scenelab.export.json_record import build_prediction_record
from scenelab.images import read_image
from scenelab.model import Model, Prediction
from scenelab.parallel import get_cpu_count
from scenelab.report.evidence import draw_evidence
from scenelab.report.thumbnails import encode_thumbnail
from scenelab.server.application import serve_routes
from scenelab.server.errors import RequestError
from scenelab.server.host_check import parse_allowed_host
from scenelab.server.page import render_prediction_page
from scenelab.server.uploads import Upload, UploadReader

MAX_QUEUED_REQUESTS = 32  # Complete uploads that may wait for a worker thread.
NO_CACHE = {
    "Cache-Control": "no-cache"
}  # The page describes the model, which a restart may change.


class RequestOptions(NamedTuple):
    """The query parameters of `POST /predict`."""

    top: int
    explain: bool
    preview: bool


def serve_model(model: Model, host: str, port: int, allowed_hosts: Sequence[str] = ()) -> None:
    """Load the model's network, then serve predictions until SIGTERM or SIGINT.

    Args:
        model: The classifier.
        host: The address to listen on.
        port: The TCP port, or 0 for a free one. The URL is printed on stdout.
        allowed_hosts: The values of `--allow-host`.

    Raises:
        ScenelabError: An argument is invalid, or the port is in use.
    """
    for value in allowed_hosts:
        parse_allowed_host(value)  # An invalid value fails before the slow start-up.
    _warm_up_model(model)
    service = PredictionService(model)
    serve_routes(service.add_routes, f"Serving {model.path}", host, port, allowed_hosts)


def _warm_up_model(model: Model) -> None:
    """Load the backend for both of its modes: one core for each image, and all cores for one."""
    image = Image.new("RGB", (64, 64))
    model.predict([image, image])
    model.predict(image)


class PredictionService:
    """The request handlers for one model, with one worker thread for each core."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.pending_jobs: set[Future[dict[str, Any]]] = set()  # Queued or running.
        self._executor = ThreadPoolExecutor(get_cpu_count())
        self._upload_reader = UploadReader()
        self._model_digest = model.stored.compute_digest()
        self._page_html = render_prediction_page(model, self._model_digest)

    def add_routes(self, application: web.Application) -> None:
        """Register the handlers on `application`, and stop the workers when it shuts down."""
        application.router.add_get("/", self._handle_page)
        application.router.add_get("/health", self._handle_health)
        application.router.add_post("/predict", self._handle_predict)
        application.on_cleanup.append(self._stop_workers)

    async def _stop_workers(self, _application: web.Application) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)

    async def _handle_page(self, _request: web.Request) -> web.Response:
        return web.Response(text=self._page_html, content_type="text/html", headers=NO_CACHE)

    async def _handle_health(self, _request: web.Request) -> web.Response:
        return web.json_response(
            {
                "status": "ok",
                "task": self.model.task,
                "classes": self.model.classes,
                "model": self._model_digest,
                "note": self.model.decision_policy.note,
            }
        )

    async def _handle_predict(self, request: web.Request) -> web.Response:
        if request.query.get("model", self._model_digest) != self._model_digest:
            raise RequestError(
                HTTPStatus.CONFLICT,
                "the server now has another model than the `model` parameter; reload the page",
            )
        options = RequestOptions(
            top=_parse_top(request.query.get("top", "5")),
            explain="explain" in request.query and self.model.method == "sek",
            preview="preview" in request.query,
        )
        self._check_queue_capacity()
        upload = await self._upload_reader.read_upload(request)
        self._check_queue_capacity()  # The queue may have filled during the upload.

        use_all_cores = not self.pending_jobs
        job = self._executor.submit(self._classify_upload, upload, options, use_all_cores)
        self.pending_jobs.add(job)
        job.add_done_callback(self.pending_jobs.discard)
        # A disconnect cancels this handler, and wrap_future then cancels the job if it is queued.
        return web.json_response(await asyncio.wrap_future(job))

    def _check_queue_capacity(self) -> None:
        if len(self.pending_jobs) >= MAX_QUEUED_REQUESTS + get_cpu_count():
            raise RequestError(
                HTTPStatus.SERVICE_UNAVAILABLE, "too many requests are waiting; try again shortly"
            )

    def _classify_upload(
        self, upload: Upload, options: RequestOptions, use_all_cores: bool
    ) -> dict[str, Any]:
        (prediction,) = self.model.predict(
            upload.data, options.top, explain=options.explain, use_all_cores=use_all_cores
        )
        if prediction.error is not None:
            raise RequestError(HTTPStatus.BAD_REQUEST, prediction.error)
        record = build_prediction_record(upload.name, prediction)
        if options.preview:
            jpeg = encode_thumbnail(upload.data, white_level=self.model.white_level)
            record["preview"] = _encode_jpeg_url(jpeg)
        if options.explain:
            urls = self._render_evidence_urls(upload.data, prediction)
            record["evidence"] = next(iter(urls.values()))
            if prediction.labels is not None:
                record["label_evidence"] = urls
        return record

    def _render_evidence_urls(self, image_data: bytes, prediction: Prediction) -> dict[str, str]:
        """Return the evidence image of each predicted label as a JPEG data URL."""
        image = read_image(image_data, long=320, preview=True, white_level=self.model.white_level)
        urls = {}
        for label, evidence in select_evidence(prediction).items():
            buffer = io.BytesIO()
            draw_evidence(image, evidence).save(buffer, "jpeg", quality=90)
            urls[label] = _encode_jpeg_url(buffer.getvalue())
        return urls


def _encode_jpeg_url(jpeg: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"


def _parse_top(value: str) -> int:
    if not value.isdecimal() or len(value) > 8 or int(value) < 1:
        raise RequestError(HTTPStatus.BAD_REQUEST, f"top must be a positive integer, not {value!r}")
    return int(value)
