"""Times the commands and calls that need no training, each in a new process, on generated inputs.

python -m benchmarks.commands FOLDER [NAMES ...] [--images N ...]
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated

import typer

THREE = "a=a.csv b=b.csv c=c.csv"
FINDINGS = "findings objects.csv --images thermal --units celsius --out OUT/x.csv"
REVIEW = (  # what `data review` does with a run's saved boxes, which needs no network
    "import raydet, pathlib; from raydet.data.io.predictions import read_predictions; "
    "from raydet.ensemble import read_fusion; from raydet.judging import opinion, suspects; "
    "data = raydet.read_dataset('csv'); "
    "found = {name: read_predictions(pathlib.Path(name + '.csv'), data) for name in 'abc'}; "
    "suspects.suspects(data.truth, opinion.opinions(read_fusion('fusion.json'), found))"
)
WITHOUT_DATA = {
    "help": "--help",
    "recipes": "recipes",
    "docs": "docs data",
    "models": "models",
    "models, 80 classes": "models --classes 80 --oriented",
    "models, a setting": "models yolov8 size=s",
    "load_config": "-c \"import raydet; raydet.load_config('thermal-cpu')\"",
}
WITH_DATA = {
    **{
        f"read_dataset, {kind}": f"-c \"import raydet; raydet.read_dataset('{kind}')\""
        for kind in ("csv", "dota", "yolo-obb", "coco")
    },
    "data check": "data check csv --sheet OUT/x.jpg",
    "data convert, dota": "data convert csv --to dota --out OUT/x",
    "data convert, yolo-obb": "data convert csv --to yolo-obb --out OUT/x",
    "data convert, coco": "data convert csv --to coco --out OUT/x.json",
    "data convert, label-studio": "data convert csv --to label-studio --out OUT/x.json",
    "data convert --carve": "data convert csv --to csv --carve --out OUT/x.csv",
    "eval, csv": "eval csv a.csv",
    "eval, dota": "eval csv a-dota",
    "eval, coco": "eval csv a.json",
    "eval of three": "eval csv a.csv b.csv c.csv",
    "eval --report": "eval csv a.csv --report OUT/x.html",
    "fuse fit": f"fuse fit csv {THREE} --out OUT/x.json",
    "fuse fit --report": f"fuse fit csv {THREE} --out OUT/x.json --report OUT/x.html",
    "fuse apply": f"fuse apply fusion.json {THREE} --out OUT/x.csv",
    "data review's ranking": f'-c "{REVIEW}"',
    "findings": FINDINGS,
    "findings --report": f"{FINDINGS} --report OUT/x.html",
    "run --dry-run": "run --data csv --out OUT/x --dry-run members.*.weights=scratch",
}


def measure(command: str, folder: Path) -> tuple[float, float, float]:
    """Seconds, CPU-seconds and peak megabytes, with the imports, on one thread."""
    threads = {f"{pool}_NUM_THREADS": "1" for pool in ("OMP", "MKL", "OPENBLAS")}
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryFile("w+") as log:
        words = [word.replace("OUT", out) for word in shlex.split(command)]
        program = [sys.executable, *([] if words[0] == "-c" else ["-m", "raydet"]), *words]
        started = time.perf_counter()
        process = subprocess.Popen(program, cwd=folder, env=os.environ | threads, stdout=log, stderr=log)
        _, process.returncode, used = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if process.returncode:
            log.seek(0)
            sys.exit(f"{command}:\n{log.read()}")
    return seconds, used.ru_utime + used.ru_stime, used.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def main(
    folder: Annotated[Path, typer.Argument(help="Where the inputs are written, and found the next time.")],
    names: Annotated[list[str] | None, typer.Argument(help="Only these rows, such as 'fuse fit'.")] = None,
    images: Annotated[list[int] | None, typer.Option(help="Repeat it.", show_default="100, 10000")] = None,
) -> None:
    if unknown := set(names or ()) - {*WITHOUT_DATA, *WITH_DATA}:
        raise typer.BadParameter(f"there is no row called {min(unknown)}")
    print("| Work | Images | Seconds | CPU-seconds | Peak MB |\n" + "|---" * 5 + "|")
    for count in [0, *(images or (100, 10_000))]:
        inputs = folder.absolute() / str(count)
        for name, command in (WITH_DATA if count else WITHOUT_DATA).items():
            if names and name not in names:
                continue
            if count and not inputs.exists():
                # Not in this process, from whose memory each command's peak would start.
                subprocess.run([sys.executable, "-m", "benchmarks.generated", inputs, str(count)], check=True)
            seconds, cpu, peak = measure(command, inputs if count else Path())
            print(f"| {name} | {count or ''} | {seconds:.1f} | {cpu:.1f} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
