"""Reading request bodies, so that stalled ones neither fill the memory nor keep others out."""

import asyncio

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect
from starlette.types import Message

from raydet.serving.admission import CLIENT_LEFT, unavailable
from raydet.serving.schemas import Upload

MAX_BODY = 64 << 20
OVERHEAD = 1 << 20  # what an upload counts for beside its bytes, so that their number is bounded too
UPLOAD_SECONDS = 120


class Uploads:
    """The bodies that are arriving. When they hold too much, the oldest gives way."""

    def __init__(self) -> None:
        self.arriving: dict[asyncio.Timeout, int] = {}  # bytes, oldest first

    async def read(self, request: Request, bodies: int) -> tuple[list[Upload], bool]:
        """Each image's name and bytes, and whether the client expects a list of answers.

        All uploads together may hold as much as `bodies` of the largest size.
        """
        timeout, received = asyncio.timeout(UPLOAD_SECONDS), 0

        async def receive_within_limits() -> Message:
            nonlocal received
            while sum(self.arriving.values()) > bodies * (MAX_BODY + OVERHEAD):
                self._end(next(iter(self.arriving)))
            try:
                message = await request.receive()
            except Exception:  # Serve cancels its own call for the body when the client leaves
                raise ClientDisconnect from None
            received += len(message.get("body", b""))
            if max(received, int(request.headers.get("content-length", 0))) > MAX_BODY:
                raise HTTPException(413, f"The body is over {MAX_BODY >> 20} MB. Send less at a time.")
            if timeout in self.arriving:
                self.arriving[timeout] = OVERHEAD + received
            return message

        try:
            async with timeout:
                self.arriving[timeout] = OVERHEAD
                return await _files(Request(request.scope, receive_within_limits))
        except TimeoutError:
            if timeout not in self.arriving:
                raise unavailable("The server could wait no longer for the upload.") from None
            raise HTTPException(408, "The upload did not finish.") from None
        except ClientDisconnect:
            raise HTTPException(CLIENT_LEFT, "The client left.") from None
        except ValueError as error:
            raise HTTPException(400, f"The body is malformed ({error}).") from None
        finally:
            self.arriving.pop(timeout, None)

    def end_all(self) -> None:
        """Answer every unfinished upload with a 503."""
        for timeout in list(self.arriving):
            self._end(timeout)

    def _end(self, timeout: asyncio.Timeout) -> None:
        del self.arriving[timeout]
        if not timeout.expired():
            timeout.reschedule(0)


async def _files(request: Request) -> tuple[list[Upload], bool]:
    if not request.headers.get("content-type", "").lower().startswith("multipart/"):
        return [Upload(None, await request.body())], False
    async with request.form() as form:
        parts = form.multi_items()
        files = [part for key, part in parts if key in ("image", "images") and isinstance(part, UploadFile)]
        if not files or len(files) < len(parts):
            fix = "Send only files, in the field `image`, as in curl -F image=@a.jpg."
            raise HTTPException(400, f"{fix} Options go in the URL.")
        several = len(files) > 1 or "images" in form
        return [Upload(file.filename, await file.read()) for file in files], several
