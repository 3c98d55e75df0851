"""Runs raydet and each peer in turn, checks that their answers agree, and prints ratios and peak memory."""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.case import Setting, Timing, difference
from benchmarks.cases import CASES


def main(
    names: Annotated[list[str] | None, typer.Argument(help=f"Some of {', '.join(CASES)}.")] = None,
    mmcv: Annotated[
        Path | None, typer.Option(help="The Python of an environment with compiled mmcv.")
    ] = None,
    thermal: Annotated[Path | None, typer.Option(help="Images with rotated boxes, and splits.")] = None,
    voc: Annotated[
        Path | None, typer.Option(help="val/ and test/, with labels.csv and detectors' folders.")
    ] = None,
    bundle: Annotated[Path | None, typer.Option(help="RUN/bundle, of a run on --thermal.")] = None,
    device: str = "cpu",
    threads: int = 1,
) -> None:
    if unknown := set(names or ()) - CASES.keys():
        raise typer.BadParameter(f"there is no benchmark called {min(unknown)}")
    print(
        "| Work | Side | Time | Peer | Time | Ratio | Peak MB, each | Answers differ by |\n"
        + "|---" * 8
        + "|"
    )
    agreed = True
    for name in names or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            paths = (path and path.absolute() for path in (thermal, voc, bundle))
            agreed &= _compare(name, Setting(device, threads, Path(scratch), *paths), mmcv)
    raise typer.Exit(not agreed)


def _compare(name: str, setting: Setting, mmcv: Path | None) -> bool:
    case = CASES[name]
    missing = [need for need in case.needs if not getattr(setting, need)]
    if not mmcv and any(peer.startswith("mm") for peer in case.peers):
        missing.append("mmcv")
    if missing:
        print(f"{name}: skipped, as it needs --{' and --'.join(missing)}", file=sys.stderr)
        return True
    timings = {
        side: _time(name, side, setting, mmcv if side.startswith("mm") else sys.executable)
        for side in case.ours | case.peers
    }
    agreed = True
    for side in case.ours:
        for peer in case.peers:
            ours, theirs, verdict = timings[side], timings[peer], "not compared"
            if case.tolerance is not None:
                apart = difference(ours.answer, theirs.answer)
                agreed &= apart <= case.tolerance
                verdict = f"{apart:.0e}" + ("" if apart <= case.tolerance else ": TOO MUCH")
                if isinstance(ours.answer[0], float):
                    verdict += f" ({ours.answer[0]:.4f}, {theirs.answer[0]:.4f})"
            print(
                f"| {name} | {side} | {_duration(ours.seconds)} | {peer} | {_duration(theirs.seconds)} "
                f"| {theirs.seconds / ours.seconds:.2f} | {ours.megabytes:.0f}, {theirs.megabytes:.0f} "
                f"| {verdict} |",
                flush=True,
            )
    return agreed


def _time(name: str, side: str, setting: Setting, python: Path | str | None) -> Timing:
    file = setting.scratch / "exchange.pickle"
    file.write_bytes(pickle.dumps((name, side, setting)))
    pools = ("OMP", "MKL", "OPENBLAS", "NUMBA", "RAYON")
    environment = os.environ | {f"{pool}_NUM_THREADS": str(setting.threads) for pool in pools}
    command = [str(python), "-m", "benchmarks.side", str(file)]
    done = subprocess.run(
        command, env=environment, cwd=Path(__file__).parents[1], capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{name}, {side}:\n{done.stderr}")
    return pickle.loads(file.read_bytes())


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


typer.run(main)
