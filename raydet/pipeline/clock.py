"""time.json: the time that a run was given, how much of it has gone, and the recipe planned for it."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from raydet.errors import UserError
from raydet.planning.planner import Outline
from raydet.storage import Store, written

FILE = "time.json"
BEAT = 2  # seconds between writes: the most that a kill leaves uncounted


class TimeRecord(BaseModel):
    format_version: Literal[1] = 1
    limit: float  # in seconds, as `spent` is
    spent: float = 0
    trainings: list[str]  # the fingerprints of those that the time is for
    data: str  # a digest of train and val
    outline: Outline | None  # None if the recipe was given

    def repeats(self, earlier: "TimeRecord | None") -> bool:
        return earlier is not None and (earlier.limit, earlier.trainings) == (self.limit, self.trainings)

    def after(self, earlier: "TimeRecord | None") -> Self:
        """With the time that `earlier` has spent, if this is the same run, or that run with more time."""
        builds_on = earlier and self.limit > earlier.limit and {*earlier.trainings} <= {*self.trainings}
        if earlier and (builds_on or self.repeats(earlier)):
            return self.model_copy(update={"spent": earlier.spent})
        return self


def read_time(store: Store) -> TimeRecord | None:
    store.pull(file := store.path / FILE)
    try:
        return TimeRecord.model_validate_json(file.read_bytes()) if file.is_file() else None
    except ValidationError:
        raise UserError(
            f"{store.locate(file)}: damaged, or from a newer raydet. Upgrade raydet, or remove the file."
        ) from None


@contextmanager
def counting(store: Store, record: TimeRecord, started: float) -> Iterator[None]:
    """Keep the file up to date with the time since `started`, on top of what `record` has spent."""

    def write() -> None:
        now = record.model_copy(update={"spent": round(record.spent + time.time() - started, 1)})
        with written(store.locate(store.path / FILE)) as scratch:
            scratch.write_text(now.model_dump_json(indent=1), encoding="utf-8")

    def beat() -> None:
        while not ended.wait(BEAT):
            with suppress(OSError, UserError):  # the run's own writes report a full disk or a lost store
                write()

    write()
    ended, thread = threading.Event(), threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
