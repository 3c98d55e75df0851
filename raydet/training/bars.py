"""Members' progress on stderr: bars on a terminal, and a line an epoch or a minute in a log."""

import logging
import time
from collections.abc import Sequence
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

log = logging.getLogger(__name__)

LOG_SECONDS = 60


class ProgressBars:
    def __init__(self, members: Sequence[str]) -> None:
        console = Console(stderr=True)
        name, text = (
            TextColumn(field, markup=False) for field in ("{task.description}", "{task.fields[text]}")
        )
        self.bars = Progress(
            name, BarColumn(16), text, console=console, auto_refresh=False, disable=not console.is_terminal
        )
        self.tasks = {
            name: self.bars.add_task(name, total=1, text="waiting for its turn") for name in members
        }
        self.logged: dict[str, tuple[int | str, float]] = {}  # each one's last epoch or words, and when
        self.begun: set[str] = set()

    def __enter__(self) -> Self:
        self.bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self.bars.disable:
            self.bars.stop()

    def has_begun(self, member: str) -> bool:
        return member in self.begun

    def say(self, member: str, text: str) -> None:
        self._show(member, text, text)

    def update(self, member: str, epoch: int, fraction: float, text: str) -> None:
        self.begun.add(member)
        self._show(member, epoch, text, fraction)

    def end(self, member: str, text: str) -> None:
        self._show(member, text, text, 1)

    def _show(self, member: str, topic: int | str, text: str, fraction: float | None = None) -> None:
        self.bars.update(self.tasks[member], completed=fraction, text=text, refresh=True)
        last, then = self.logged.get(member, (None, 0))
        if self.bars.disable and (topic != last or time.monotonic() > then + LOG_SECONDS):
            self.logged[member] = topic, time.monotonic()
            log.info("%s: %s", member, text)
