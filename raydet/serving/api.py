"""The HTTP interface."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException as StarletteException

from raydet.serving.access import authorised
from raydet.serving.admission import CLIENT_LEFT, Pending, size_of, unavailable
from raydet.serving.schemas import Answer, Answers, Health, Model, Options, Problem
from raydet.views import is_view

if TYPE_CHECKING:
    from raydet.serving.ingress import Ingress

PAGE = Path(__file__).with_name("page")
POLICY = "default-src 'self'; img-src data:; frame-ancestors 'none'"

_FILE = {"type": "string", "format": "binary"}
# Without `images`: for an array of files that is left empty, /docs would send a text in their place.
_FORM = {"type": "object", "properties": {"image": _FILE}, "required": ["image"]}
_BODY = {"multipart/form-data": {"schema": _FORM}, "application/octet-stream": {"schema": _FILE}}


def _problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Problem} for status in statuses}


def make_api(ingress: "Ingress") -> FastAPI:
    api = FastAPIOffline(title="raydet", redoc_url=None)
    guarded = APIRouter(dependencies=[Depends(authorised)], responses=_problems(401))
    pending = Pending()

    @guarded.post(
        "/v1/detect",
        response_model=Answer | Answers,
        responses=_problems(400, 408, 413, 422, 503),
        openapi_extra={"requestBody": {"required": True, "content": _BODY}},
    )
    async def detect(request: Request, options: Annotated[Options, Query()]) -> Response:
        """Boxes for the raw body or the field `image`. Several files, or `images`, give `results`."""
        with _timed(ingress), ingress.request():
            uploads, several = await ingress.uploads.read(request, ingress.release.settings.max_pending)
            sizes = list(map(size_of, uploads))
            with pending.adding(sizes, ingress.release.settings.max_pending):
                replies = await ingress.application.detect(uploads, sizes, options)
            for reply in replies:
                ingress.metrics.count(reply)
            if unanswered := [reply for reply in replies if not reply.answer]:
                raise unavailable(f"No answer from {', '.join(unanswered[0].missing)}.")
        answers = ",".join(reply.answer or "" for reply in replies)
        return Response(f'{{"results":[{answers}]}}' if several else answers, media_type="application/json")

    @guarded.get("/v1/model")
    async def model() -> Model:
        """The bundle that is being served."""
        manifest = ingress.release.manifest
        return Model(
            classes=list(manifest.fusion.classes),
            oriented=manifest.fusion.oriented,
            members=list(manifest.members),
            views=list(filter(is_view, manifest.fusion.members)),
            thresholds=manifest.fusion.thresholds,
            bundle=ingress.release.checksum,
            refused=ingress.refused,
        )

    @guarded.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """For Prometheus."""
        _, members = await ingress.application.running_replicas()
        ingress.metrics.replicas.clear()
        for name, count in members.items():
            ingress.metrics.replicas.labels(name).set(count)
        ingress.metrics.pending.set(pending.images)
        return Response(ingress.metrics.text(), media_type=CONTENT_TYPE_LATEST)

    @api.get("/healthz")
    async def live() -> Health:
        """Liveness: the ingress is running."""
        return Health(status="ok")

    @api.get("/readyz", responses=_problems(503))
    async def ready() -> Health:
        """Readiness: enough members are up to answer."""
        ingress.check_open()
        application = ingress.application
        decoders, members = await application.running_replicas()
        missing = [name for name, count in members.items() if not count]
        if not decoders:
            raise unavailable("The replicas that decode or fuse are down.")
        if not application.release.manifest.fusion_for(members.keys() - missing):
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
        ingress.metrics.requests.labels(status).observe(time.monotonic() - started)
