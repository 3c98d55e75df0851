"""The HTTP interface. It knows nothing of Ray: it is given a function that detects."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated

import numpy as np
from fastapi import FastAPI, HTTPException, Query, Request
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.types import Message

from raydet.boxes import Detections, corners
from raydet.data.images import ImageTooLargeError, Pixels, read_image
from raydet.errors import UserError

MAX_BODY = 64 << 20

Detect = Callable[[Pixels, float | None], Awaitable[Detections]]


class Box(BaseModel):
    name: str = Field(serialization_alias="class")
    score: float
    cx: float
    cy: float
    w: float
    h: float
    angle_deg: float
    corners: list[tuple[float, float]]


class Answer(BaseModel):
    width: int
    height: int
    detections: list[Box]


def make_api(classes: Sequence[str], detect: Detect) -> FastAPI:
    # The stock docs pages would have a browser load scripts from another site.
    api = FastAPI(title="raydet", docs_url=None, redoc_url=None)

    @api.get("/healthz")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @api.post("/v1/detect")
    async def detect_objects(
        request: Request, min_score: Annotated[float | None, Query(ge=0, le=1)] = None
    ) -> Answer:
        """Boxes for the image in the multipart field `image`, or in the raw body."""
        try:
            image = await run_in_threadpool(read_image, await _upload(request))
        except UserError as error:
            raise HTTPException(413 if isinstance(error, ImageTooLargeError) else 400, str(error)) from None
        found = await detect(image, min_score)
        return Answer(width=image.shape[1], height=image.shape[0], detections=_boxes(found, classes))

    return api


async def _upload(request: Request) -> bytes:
    received = 0

    async def receive_within_limit() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        if max(received, int(request.headers.get("content-length", 0))) > MAX_BODY:
            raise HTTPException(413, f"The body is over {MAX_BODY >> 20} MB. Send a smaller file.")
        return message

    limited = Request(request.scope, receive_within_limit)
    if not request.headers.get("content-type", "").lower().startswith("multipart/"):
        return await limited.body()
    async with limited.form() as form:
        files = form.getlist("image")
        if len(files) != 1 or not isinstance(files[0], UploadFile):
            raise HTTPException(400, "Send one file in the field `image`, as with curl -F image=@photo.jpg.")
        return await files[0].read()


def _boxes(found: Detections, classes: Sequence[str]) -> list[Box]:
    rows = zip(found.boxes, corners(found.boxes).tolist(), found.labels, found.scores, strict=True)
    return [
        Box(
            name=classes[label],
            score=score,
            cx=cx,
            cy=cy,
            w=w,
            h=h,
            angle_deg=np.degrees(angle),
            corners=outline,
        )
        for (cx, cy, w, h, angle), outline, label, score in rows
    ]
