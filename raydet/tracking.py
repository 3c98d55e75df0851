"""Sending a run's or a sweep's settings, curves and scores to MLflow."""

import logging
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from raydet.config import MlflowConfig
from raydet.errors import UserError

log = logging.getLogger(__name__)

KEY_TAG = "raydet.key"
DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",  # its own seven take minutes
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


@dataclass(frozen=True)
class Entry:
    """One of MLflow's runs."""

    name: str
    key: str  # an entry that the experiment has already is not sent again
    settings: Mapping[str, Any]  # nested, as in a recipe
    curves: Mapping[str, Mapping[int, float]]  # by step; a score is a curve of one
    files: Sequence[Path] = ()
    status: str = "FINISHED"
    children: Sequence["Entry"] = field(default_factory=list)


class Tracker:
    """Making one reaches the server, so that a wrong address is reported before any training."""

    def __init__(self, config: MlflowConfig) -> None:
        os.environ.update(DEFAULTS | os.environ)
        try:
            from mlflow import MlflowClient
        except ImportError:
            raise UserError(
                "mlflow: it is not installed. In raydet's folder: pip install '.[mlflow]'"
            ) from None
        self.url, self.client = config.url, MlflowClient(config.url)
        with self._reaching():
            known = self.client.get_experiment_by_name(config.experiment)
            if known and known.lifecycle_stage != "active":
                raise UserError(
                    f"mlflow.experiment: {config.experiment!r} was deleted. Restore it, or name another."
                )
            self.experiment = (
                known.experiment_id if known else self.client.create_experiment(config.experiment)
            )

    def send(self, entry: Entry) -> None:
        """A server that has gone meanwhile costs only a warning: the results are in their folder."""
        try:
            with self._reaching():
                run = self._send(entry, {})
            log.info(
                "MLflow has it at %s/#/experiments/%s/runs/%s", self.url.rstrip("/"), self.experiment, run
            )
        except UserError as error:
            log.warning("%s The same command sends the results later, and trains nothing.", error)

    def _send(self, entry: Entry, tags: dict[str, str]) -> str:
        from mlflow.entities import Metric, Param

        found = self.client.search_runs([self.experiment], f"tags.`{KEY_TAG}` = '{entry.key}'")
        run = (
            found[0]
            if found
            else self.client.create_run(
                self.experiment, tags=tags | {KEY_TAG: entry.key}, run_name=entry.name
            )
        )
        run_id, now = run.info.run_id, round(1000 * time.time())
        is_new = run.info.status == "RUNNING"  # or its sending broke off
        if is_new:
            metrics = [
                Metric(_name(name), value, now, step)
                for name, curve in entry.curves.items()
                for step, value in curve.items()
            ]
            params = [Param(_name(key), str(value)) for key, value in flat(entry.settings).items()]
            self.client.log_batch(run_id, metrics, params)
        for child in entry.children:
            self._send(child, {"mlflow.parentRunId": run_id})
        if is_new or entry.children:  # a sweep may have grown
            for file in entry.files:
                self.client.log_artifact(run_id, str(file))
            self.client.set_terminated(run_id, entry.status)
        return run_id

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        from mlflow import MlflowException

        try:
            yield
        except (MlflowException, OSError) as error:
            cause = str(error).splitlines()[0][:200]
            raise UserError(f"mlflow.url: {self.url} did not take it ({cause}). Check the server.") from error


def flat(tree: Mapping[str, Any], above: str = "") -> dict[str, Any]:
    """The values under dotted keys, without those that are None."""
    values: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            values |= flat(value, f"{above}{key}.")
        elif value is not None:
            values[f"{above}{key}"] = value
    return values


def _name(text: str) -> str:
    """As MLflow allows it. Other characters are spelt out, so that two classes never share a name."""
    return re.sub(r"[^\w.\- ]|\.(?=\.)", lambda found: f"_{ord(found[0]):x}_", text.replace("@", " at "))
