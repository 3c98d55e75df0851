"""Runs an ablation's rows as `raydet tune` does, but in plain processes, for a GPU machine without Ray."""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Annotated

import typer

from raydet.config import load_config
from raydet.devices import pick_device
from raydet.storage import Store
from raydet.training.job import Job
from raydet.training.loop import work
from raydet.training.prepare import prepare
from raydet.tuning.results import Row, write_ablation
from raydet.tuning.space import Grid
from raydet.tuning.sweep import Sweep


def main(
    recipe: str,
    data: Annotated[Path, typer.Option()],
    out: Annotated[Path, typer.Option()],
    overrides: Annotated[list[str] | None, typer.Argument()] = None,
    processes: int = 1,
) -> None:
    sweep = Sweep(load_config(recipe, overrides or ()), data, Store(out.resolve()))
    grid = sweep.space
    if not isinstance(grid, Grid):
        raise typer.BadParameter("the recipe has no tune.rows")
    rows = [Row(name, settings, []) for name, settings in grid.rows.items()]
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        trials = {}
        for seed in grid.seeds:
            for row in rows:
                job = sweep.job_of(sweep.plan(row.settings | {grid.seed_key: seed}))
                trials[pool.submit(_train, job)] = row, job
        for trial in as_completed(trials):
            (row, job), seconds = trials[trial], trial.result()
            row.scores.append(sweep.objective(job.folder.predictions["val"], sweep.config.ensemble))
            print(f"{row.name}, seed {job.train.seed}: {row.scores[-1]:.3f} in {seconds:.0f} s")
    write_ablation(out / "ablation.csv", rows)


def _train(job: Job) -> float:
    started = time.monotonic()
    prepare(job)
    work(job, pick_device())
    return time.monotonic() - started


if __name__ == "__main__":
    typer.run(main)
