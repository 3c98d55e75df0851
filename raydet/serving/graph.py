"""The Serve graph: an ingress decodes the image, fans it out to one deployment per member, and fuses."""

import asyncio
import math
from pathlib import Path

import ray
from fastapi import FastAPI
from ray import serve
from ray.serve.handle import DeploymentHandle

from raydet.boxes import Detections
from raydet.data.images import Pixels
from raydet.ensemble import Fusion
from raydet.inference.manifest import Manifest
from raydet.serving.api import make_api


class MemberReplica:
    def __init__(self, bundle: Path, manifest: Manifest, name: str, threads: int) -> None:
        import torch  # here, so that the ingress never loads it

        from raydet.inference.bundle import load_member

        torch.set_num_threads(threads)
        self.member = load_member(bundle, manifest, name)

    def __call__(self, image: Pixels) -> Detections:
        return self.member.predict(image)


class Ingress:
    """Calibrates and fuses in place: a hop to another process would cost more than the arithmetic."""

    def __init__(self, fusion: Fusion, members: dict[str, DeploymentHandle]) -> None:
        self.fusion, self.members = fusion, members

    def __serve_build_asgi_app__(self) -> FastAPI:
        return make_api(self.fusion.classes, self.detect)

    async def detect(self, image: Pixels, min_score: float | None) -> Detections:
        shared = ray.put(image)
        answers = await asyncio.gather(*(member.remote(shared) for member in self.members.values()))
        return self.fusion.operating(
            self.fusion.apply(dict(zip(self.members, answers, strict=True))), min_score
        )


def build_graph(bundle: Path, manifest: Manifest, cpus: int, gpus: int) -> serve.Application:
    """The members share a machine of `cpus` and `gpus` evenly."""
    count = len(manifest.members)
    share = {"num_cpus": cpus // count or math.floor(100 * cpus / count) / 100}
    if gpus:
        share["num_gpus"] = math.floor(100 / math.ceil(count / gpus)) / 100
    member = serve.deployment(
        MemberReplica, ray_actor_options=share, max_ongoing_requests=1, max_constructor_retry_count=1
    )
    members = {
        name: member.options(name=f"member-{name}").bind(bundle, manifest, name, max(cpus // count, 1))
        for name in manifest.members
    }
    return serve.deployment(serve.ingress()(Ingress), ray_actor_options={"num_cpus": 0}).bind(
        manifest.fusion, members
    )
