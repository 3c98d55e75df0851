"""The endpoint's throughput and latency, beside batch prediction in one process on the same cores.

python benchmarks/serving.py BUNDLE IMAGE_FOLDER
"""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import psutil
import requests
import typer

import raydet
from raydet.data.names import IMAGE_SUFFIXES, list_files
from raydet.data.pixels.images import read_image
from raydet.serving.access import api_token

CLIENTS = (1, 8)
BATCH = 4


def cpu_seconds() -> float:
    """Of this process and all that it has started. Other work on the machine changes this little."""
    total = 0.0
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])  # with its children that have ended
    return total


def in_process(bundle: Path, images: list[bytes]) -> tuple[float, float, list[int]]:
    """Images a second, CPU-seconds an image, and the number of boxes in each image."""
    ensemble = raydet.load_bundle(bundle)
    ensemble.predict(read_image(images[0]))
    counts, spent, started = [], cpu_seconds(), time.perf_counter()
    for start in range(0, len(images), BATCH):
        batch = [read_image(image) for image in images[start : start + BATCH]]
        counts += map(len, ensemble.predict_batch(batch))
    return len(images) / (time.perf_counter() - started), (cpu_seconds() - spent) / len(images), counts


def served(url: str, images: list[bytes], clients: int) -> tuple[float, float, list[int], list[float]]:
    """Images a second, CPU-seconds an image, the boxes in each image, and each request's seconds."""
    headers = {"Authorization": f"Bearer {api_token()}"} if api_token() else {}

    def send(image: bytes) -> tuple[int, float]:
        started = time.perf_counter()
        answer = requests.post(f"{url}/v1/detect", data=image, headers=headers, timeout=120).json()
        assert not answer["partial"]
        return len(answer["detections"]), time.perf_counter() - started

    send(images[0])
    spent, started = cpu_seconds(), time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        counts, seconds = zip(*pool.map(send, images), strict=True)
    rate = len(images) / (time.perf_counter() - started)
    return rate, (cpu_seconds() - spent) / len(images), list(counts), list(seconds)


def main(bundle: Path, folder: Path, count: int = 100) -> None:
    images = [path.read_bytes() for path in islice(cycle(list_files(folder, IMAGE_SUFFIXES).values()), count)]
    reference, cpu, expected = in_process(bundle, images)
    print(f"in one process, batches of {BATCH}: {reference:.2f} images/s, {cpu:.3f} CPU-s each")
    with raydet.serve(bundle, port=0) as server:
        for clients in CLIENTS:
            rate, cpu, counts, seconds = served(server.url, images, clients)
            p50, p99 = np.percentile(seconds, [50, 99])
            agree = sum(ours == theirs for ours, theirs in zip(counts, expected, strict=True))
            print(
                f"served to {clients} client(s): {rate:.2f} images/s, ratio {rate / reference:.2f}, "
                f"{cpu:.3f} CPU-s each, p50 {p50:.2f} s, p99 {p99:.2f} s; "
                f"same number of boxes in {agree} of {count} images"
            )


if __name__ == "__main__":
    typer.run(main)
