"""Makes the light install in a new environment. Prints its size, and the time and memory of a first image."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated

import typer

ROOT = Path(__file__).parents[1]


def first_image(raydet: Path, bundle: Path, image: Path, out: Path) -> tuple[float, float]:
    """The seconds and the peak megabytes of a new process."""
    started = time.perf_counter()
    process = subprocess.Popen([raydet, "predict", bundle, image, "--out", out], stdout=subprocess.DEVNULL)
    _, process.returncode, used = os.wait4(process.pid, 0)
    if process.returncode:
        sys.exit(f"{bundle}: the light install cannot predict with it.")
    return time.perf_counter() - started, used.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def main(image: Path, bundles: Annotated[list[Path], typer.Argument(help="Exported ones.")]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        home, out = Path(scratch, "light"), Path(scratch, "boxes.csv")
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        install = ["install", "--quiet", "--constraint", ROOT / "constraints.txt", ROOT / "edge"]
        subprocess.run([home / "bin/pip", *install], check=True)
        blocks = sum(file.lstat().st_blocks for file in home.rglob("*") if "lib64" not in file.parts)
        print(f"The environment takes {blocks * 512 / 1e6:.0f} MB.")
        seconds, peak = first_image(home / "bin/raydet", bundles[0], image, out)
        print(f"Its first prediction ever, which compiles kernels, takes {seconds:.1f} s and {peak:.0f} MB.")
        for bundle in bundles:
            runs = [first_image(home / "bin/raydet", bundle, image, out) for _ in range(5)]
            seconds, peak = map(statistics.median, zip(*runs, strict=True))
            print(f"{bundle}: a first image takes {seconds:.2f} s and {peak:.0f} MB.", flush=True)


if __name__ == "__main__":
    typer.run(main)
