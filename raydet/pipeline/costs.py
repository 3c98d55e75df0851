"""What each trained member costs to run."""

import platform
import statistics
import time
from collections.abc import Mapping, Sequence

import torch

from raydet.cluster.resources import Scaling
from raydet.data.dataset import Dataset
from raydet.data.pixels.images import Pixels, read_image
from raydet.devices import pick_device
from raydet.inference.member import Member
from raydet.inference.weights import load_detector, speed_up
from raydet.report import Facts
from raydet.training.job import Job
from raydet.views import View, view_key

TIMED_IMAGES = 7  # at most
TIMING_SECONDS = 3  # for all members and views


def measure(
    jobs: Mapping[str, Job], scalings: Mapping[str, Scaling], val: Dataset, gpu: str = "auto"
) -> tuple[dict[str, Facts], str]:
    """Each member's and view's latency on this machine, size and history; and how it was timed, in words."""
    samples = val.samples[:: max(len(val.samples) // TIMED_IMAGES, 1)][:TIMED_IMAGES]
    levels = next(iter(jobs.values())).spec.levels
    images = [read_image(sample.path, levels) for sample in samples if sample.path]
    facts, devices = {}, dict[str, list[str]]()
    for name, job in jobs.items():
        device = pick_device(gpu if scalings[name].gpus else "cpu")
        member = Member(job.spec, load_detector(job.spec, job.folder.weights, device))
        speed_up(member.detector)  # as the bundle will be
        parameters = sum(weights.numel() for weights in member.detector.parameters())
        history = job.folder.history()
        for view, ms in latencies(member, ["", *job.views], images, TIMING_SECONDS / len(jobs)).items():
            facts[view_key(name, view)] = Facts(ms, parameters, history.loss, history.val_map50)
        devices.setdefault(_describe(device), []).append(name)
    where = "; ".join(f"{', '.join(names)}: {device}" for device, names in devices.items())
    return facts, (
        f"Each member's is the median over up to {len(images)} val images, without decoding, on a machine "
        f"of the kind that trained it ({where}). Parameters are counted in the loaded models."
    )


def latencies(
    member: Member, views: Sequence[str], images: Sequence[Pixels], seconds: float
) -> dict[str, float]:
    """Each view's median milliseconds for an image, over as many of `images` as fit in about `seconds`."""
    by_zoom = {View.parse(view).zoom: view for view in views}  # mirroring costs next to nothing
    timed = {
        zoom: _median_ms(member.viewed(view), images, seconds / len(by_zoom))
        for zoom, view in by_zoom.items()
    }
    return {view: timed[View.parse(view).zoom] for view in views}


def _median_ms(member: Member, images: Sequence[Pixels], seconds: float) -> float:
    end = time.perf_counter() + seconds
    member.predict(images[0])  # the first call at a size pays for warming up
    times = []
    for image in images:
        start = time.perf_counter()
        member.predict(image)
        times.append(time.perf_counter() - start)
        if time.perf_counter() + times[-1] > end:
            break
    return 1000 * statistics.median(times)


def _describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()} CPU, threads: {torch.get_num_threads()}"
