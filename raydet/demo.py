"""The whole job on generated scenes, ending in one served request."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import requests

from raydet.api_token import token_headers
from raydet.data.pixels.scenes import write_scenes
from raydet.errors import UserError
from raydet.files import write_text
from raydet.pipeline.conclude import SplitScores
from raydet.pipeline.predict import predict
from raydet.pipeline.run import run
from raydet.serving.server import serve

log = logging.getLogger(__name__)

SCENES = {"train": 400, "val": 60, "test": 60}


@dataclass(frozen=True)
class Demo:
    scores: dict[str, SplitScores]
    image: Path  # the one that was sent
    answer: dict[str, Any]


def run_demo(out: Path, time: str) -> Demo:
    """Write scenes to `out/data`, the run to `out/run`, and pictures of its boxes to `out/drawn`."""
    data, mark = out / "data", out / ".raydet-demo"
    if out.exists() and not mark.exists() and (out.is_file() or any(out.iterdir())):
        raise UserError(f"{out}: holds files that are not from the demo. Choose a new or empty folder.")
    write_text(mark, "")
    log.info("Generating %d thermal scenes in %s", sum(SCENES.values()), data)
    write_scenes(data, SCENES)
    scores = run(None, data, out / "run", time=time, overrides=["members.*.weights=scratch"])  # no download
    images = sorted(data.glob("JPEGImages/test-*.jpg"))[:12]
    predict(out / "run" / "bundle", images, out / "drawn" / "boxes.csv", draw_to=out / "drawn")
    with serve(out / "run" / "bundle", port=0) as server, requests.Session() as client:
        client.trust_env = False  # a proxy cannot reach this machine's loopback
        client.headers.update(token_headers())
        response = client.post(
            f"{server.url}/v1/detect", files={"image": images[0].read_bytes()}, timeout=120
        )
        response.raise_for_status()
    return Demo(scores, images[0], response.json())
