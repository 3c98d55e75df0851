"""What each trained member costs to run."""

import platform
import statistics
import time
from collections.abc import Mapping

import torch

from raydet.cluster.resources import Scaling
from raydet.data.dataset import Dataset
from raydet.data.pixels.images import read_image
from raydet.inference.member import Member, default_device, load_detector
from raydet.report import Facts
from raydet.training.job import Job

TIMED_IMAGES = 7


def measure(
    jobs: Mapping[str, Job], scalings: Mapping[str, Scaling], val: Dataset
) -> tuple[dict[str, Facts], str]:
    """Each member's median latency on this machine, size and history; and a sentence on how it was timed."""
    samples = val.samples[:: max(len(val.samples) // TIMED_IMAGES, 1)][:TIMED_IMAGES]
    levels = next(iter(jobs.values())).spec.levels
    images = [read_image(sample.path, levels) for sample in samples if sample.path]
    facts, devices = {}, dict[str, list[str]]()
    for name, job in jobs.items():
        device = default_device() if scalings[name].gpus else torch.device("cpu")
        member = Member(job.spec, load_detector(job.spec, job.folder.weights, device))
        member.predict(images[0])  # the first call pays for warming up
        seconds = []
        for image in images:
            start = time.perf_counter()
            member.predict(image)
            seconds.append(time.perf_counter() - start)
        parameters = sum(weights.numel() for weights in member.detector.parameters())
        history = job.folder.history()
        facts[name] = Facts(1000 * statistics.median(seconds), parameters, history.loss, history.val_map50)
        devices.setdefault(_describe(device), []).append(name)
    where = "; ".join(f"{', '.join(names)}: {device}" for device, names in devices.items())
    return facts, (
        f"Each member's is the median over {len(images)} val images, without decoding, on a machine of the "
        f"kind that trained it ({where}). Parameters are counted in the loaded models."
    )


def _describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()} CPU, threads: {torch.get_num_threads()}"
