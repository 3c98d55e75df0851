"""How the time to plan a run grows with the number of images, which are generated.

python -m benchmarks.planning FOLDER [SIZES ...]
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import typer

from raydet.config import load_config
from raydet.planning.inputs import Inputs
from raydet.planning.plan import make_plan
from raydet.storage import Store

KINDS = ("scenes", "camera")
WIDTH, HEIGHT = 128, 96


def write_images(folder: Path, kind: str, count: int) -> None:
    """Unrelated scenes, or one camera's view under changing light, each with one object and no split."""
    (folder / "images").mkdir(parents=True)
    rng, rows = np.random.default_rng(0), ["image,class,cx,cy,w,h,angle_deg"]
    view = rng.uniform(40, 200, (12, 16))
    for index in range(count):
        view = view if kind == "camera" else rng.uniform(40, 200, view.shape)
        image = cv2.resize(view, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC) * rng.uniform(0.5, 1.1)
        x, y = rng.integers(8, [WIDTH - 8, HEIGHT - 8]).tolist()
        cv2.circle(image, (x, y), 8, 255, -1)
        noisy = (image + rng.normal(0, 4, image.shape)).clip(0, 255).astype(np.uint8)
        cv2.imwrite(str(folder / "images" / f"{index:06d}.jpg"), noisy)
        rows.append(f"{index:06d}.jpg,spot,{x},{y},16,16,0")
    (folder / "labels.csv").write_text("\n".join(rows))


def plan(data: Path, out: Path) -> tuple[float, float, float]:
    """Seconds, CPU-seconds and the process's peak megabytes."""
    config, store = load_config("ldenet", ["members.ldenet.weights=scratch"]), Store(out)
    started, used = time.perf_counter(), time.process_time()
    inputs = Inputs(config, data, out=store)
    make_plan(config, inputs, store)
    inputs.save_survey(store)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return time.perf_counter() - started, time.process_time() - used, peak


def plan_afresh(data: Path, out: Path) -> tuple[float, float, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(plan, data, out).result()


def main(
    folder: Annotated[Path, typer.Argument(help="Where the images are written, and found the next time.")],
    sizes: Annotated[list[int] | None, typer.Argument(help="Numbers of images: 10000 100000.")] = None,
) -> None:
    print("| Images | Count | Run | Seconds | CPU-seconds | Peak MB |\n" + "|---" * 6 + "|")
    for kind in KINDS:
        for size in sizes or (10_000, 100_000):
            data = folder.absolute() / f"{kind}-{size}"
            if not data.exists():
                write_images(data, kind, size)
            with tempfile.TemporaryDirectory() as out:
                for run in ("first", "again"):
                    seconds, cpu, peak = plan_afresh(data, Path(out))
                    print(
                        f"| {kind} | {size:,} | {run} | {seconds:.1f} | {cpu:.1f} | {peak:.0f} |", flush=True
                    )


if __name__ == "__main__":
    typer.run(main)
