"""The HTTP interface."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException as StarletteException

from raydet.data.pixels.images import MAX_PIXELS, stored_size
from raydet.serving.answer import answer, checked
from raydet.serving.guards import CLIENT_LEFT, MAX_IMAGES, Room, authorised, unavailable
from raydet.serving.schemas import Answer, Answers, Health, Model, Options, Problem

if TYPE_CHECKING:
    from raydet.serving.ingress import Ingress

PAGE = Path(__file__).with_name("page")
POLICY = "default-src 'self'; img-src data:; frame-ancestors 'none'"

_FILE = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"image": _FILE, "images": {"type": "array", "items": _FILE}}}
_BODY = {"multipart/form-data": {"schema": _FORM}, "application/octet-stream": {"schema": _FILE}}


def _problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Problem} for status in statuses}


def make_api(ingress: "Ingress") -> FastAPI:
    api = FastAPIOffline(title="raydet", redoc_url=None)
    guarded = APIRouter(dependencies=[Depends(authorised)], responses=_problems(401))
    images, pixels = Room(), Room()

    @guarded.post(
        "/v1/detect",
        response_model_exclude_none=True,
        responses=_problems(400, 408, 413, 422, 503),
        openapi_extra={"requestBody": {"required": True, "content": _BODY}},
    )
    async def detect(request: Request, options: Annotated[Options, Query()]) -> Answer | Answers:
        """Boxes for the raw body or the field `image`. Several files, or `images`, give `results`."""
        limit = ingress.graph.settings.max_pending
        with _timed(ingress), ingress.request():
            uploads, several = await ingress.uploads.read(request, limit)
            sizes = [checked(stored_size, *upload) for upload in uploads]
            total = sum(width * height for width, height in sizes)
            if len(uploads) > min(MAX_IMAGES, limit) or total > MAX_PIXELS:
                raise HTTPException(
                    413, f"Send at most {min(MAX_IMAGES, limit)} images and {MAX_PIXELS:,} pixels at a time."
                )
            with (
                ingress.graph.admit(sizes) as graph,
                images.take(len(uploads), limit),
                pixels.take(total, 2 * MAX_PIXELS),  # the largest request leaves room for others
            ):
                read = partial(checked, graph.manifest.read)
                decoded = [await asyncio.to_thread(read, *upload) for upload in uploads]
                answers = await asyncio.gather(
                    *(
                        answer(graph, name, image, options)
                        for (name, _), image in zip(uploads, decoded, strict=True)
                    )
                )
        return Answers(results=answers) if several else answers[0]

    @guarded.get("/v1/model")
    async def model() -> Model:
        """The bundle that is being served."""
        fusion = ingress.graph.manifest.fusion
        return Model(
            classes=list(fusion.classes),
            oriented=fusion.oriented,
            members=list(ingress.graph.manifest.members),
            thresholds=fusion.thresholds,
            bundle=ingress.graph.checksum,
            refused=ingress.refused,
        )

    @guarded.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(ingress.telemetry.text(), media_type=CONTENT_TYPE_LATEST)

    @api.get("/healthz")
    async def live() -> Health:
        """Liveness: the ingress is running."""
        return Health(status="ok")

    @api.get("/readyz", responses=_problems(503))
    async def ready() -> Health:
        """Readiness: enough members are up to answer."""
        ingress.check_open()
        graph = ingress.graph
        missing = [name for name, member in graph.members.items() if member.down.is_set()]
        if not graph.manifest.fusion_for(graph.members.keys() - missing):
            raise unavailable("No member is up.")
        return Health(status="partial" if missing else "ok", missing=missing)

    @api.get("/", include_in_schema=False)
    async def page() -> Response:
        return Response(
            (PAGE / "index.html").read_bytes(),
            media_type="text/html",
            headers={"Content-Security-Policy": POLICY},
        )

    @api.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        faults = (f"{fault['loc'][-1]}: {fault['msg']}." for fault in error.errors())
        return JSONResponse({"detail": " ".join(faults)}, 422)

    @api.exception_handler(Exception)
    async def failed(_: Request, error: Exception) -> Response:
        return JSONResponse({"detail": f"The server failed ({type(error).__name__})."}, 500)

    api.include_router(guarded)
    api.mount("/page", StaticFiles(directory=PAGE))
    return api


@contextmanager
def _timed(ingress: "Ingress") -> Iterator[None]:
    started, status = time.monotonic(), 500
    try:
        yield
        status = 200
    except StarletteException as error:  # its form parser raises this base of HTTPException
        status = error.status_code
        raise
    except asyncio.CancelledError:
        status = CLIENT_LEFT
        raise
    finally:
        ingress.telemetry.requests.labels(status).observe(time.monotonic() - started)
