"""From an uploaded file to its answer: decode once, ask every member, then calibrate and fuse."""

import asyncio
import base64
import io
from collections.abc import Callable
from typing import TypeVar

from fastapi import HTTPException
from PIL import Image

from raydet.data.pixels.images import ImageTooLargeError, Pixels
from raydet.errors import UserError
from raydet.serving.graph import Graph
from raydet.serving.guards import unavailable
from raydet.serving.schemas import Answer, Box, Options

Result = TypeVar("Result")


def checked(read: Callable[[bytes], Result], name: str | None, content: bytes) -> Result:
    try:
        return read(content)
    except UserError as error:
        status = 413 if isinstance(error, ImageTooLargeError) else 400
        cause = str(error).removeprefix("the image: ")
        raise HTTPException(status, f"{name or 'the image'}: {cause}") from None


async def answer(graph: Graph, name: str | None, image: Pixels, options: Options) -> Answer:
    found = await graph.ask(image)
    missing = [member for member in graph.members if member not in found]
    if not (fusion := graph.manifest.fusion_for(found)):
        raise unavailable(
            f"No answer from {', '.join(missing)}."
        )  # never an empty list, which reads as all clear

    def compose() -> Answer:
        fused = fusion.operating(
            fusion.apply({member: found[member] for member in fusion.members}), options.min_score
        )
        own = {member: boxes[boxes.scores >= (options.min_score or 0)] for member, boxes in found.items()}
        return Answer(
            detections=Box.all_of(fused, fusion.classes),
            partial=bool(missing),
            missing=missing,
            thresholds=fusion.thresholds,
            width=image.shape[1],
            height=image.shape[0],
            bundle=graph.checksum,
            image=name,
            members={key: Box.all_of(boxes, fusion.classes) for key, boxes in own.items()}
            if options.members
            else None,
            preview=_preview(image) if options.preview else None,
        )

    return await asyncio.to_thread(compose)


def _preview(image: Pixels) -> str:
    """Browsers cannot show a TIFF, nor a deep image as it was scaled."""
    picture, file = Image.fromarray(image), io.BytesIO()
    picture.thumbnail((2048, 2048))
    picture.save(file, "JPEG", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
