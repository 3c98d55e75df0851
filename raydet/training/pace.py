"""Keeping a training to its deadline, by what its steps and predictions take as it goes."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from raydet.training import group

MEMORY = 40  # steps, over which their time is averaged
RETIMED_SECONDS = 10  # at least; otherwise prediction is timed again halfway to the last step
CHORES = 0.15  # the most of a hurried training's time that validation and the like may take
CHECKPOINT_SECONDS = 30
CLOSING_SECONDS = 3  # for the last checkpoint, the weights and the end of the worker


class Pace:
    """Without a `deadline` there is time for everything. All workers get the first one's answers.

    `time_ending` estimates the seconds of all the predictions that follow the last step.
    """

    def __init__(
        self, deadline: float | None, time_ending: Callable[[], float], now: Callable[[], float] = time.time
    ) -> None:
        self.deadline, self.time_ending, self.now = deadline, time_ending, now
        self.started = self.last = self.saved = now()
        self.steps, self.step_seconds, self.chore_seconds = 0, 0.0, 0.0
        self.retime = self.started
        self.ending_steps = 0.0  # counted in steps, it follows the machine's load as they do

    def steps_that_fit(self) -> float:
        """Call this after each step: how many more there is time for."""
        if self.deadline is None:
            return math.inf
        now, self.steps = self.now(), self.steps + 1
        if self.steps > 2:  # the first ones pay for warming up
            self.step_seconds += (now - self.last - self.step_seconds) / min(self.steps - 2, MEMORY)
        self.last = now
        if self.steps < 5:
            return math.inf
        if due := now >= self.retime:  # it changes as the weights learn
            with self.chore():
                self.ending_steps = self.time_ending() / self.step_seconds
        steps = (self.deadline - CLOSING_SECONDS - self.last) / self.step_seconds - self.ending_steps
        if due:
            self.retime = self.last + max(steps * self.step_seconds / 2, RETIMED_SECONDS)
        return group.gather(steps)[0]

    @contextmanager
    def chore(self) -> Iterator[None]:
        """For work between steps, which must not count as theirs."""
        before = self.now()
        yield
        self.last = self.now()
        self.chore_seconds += self.last - before

    def spare_seconds(self, hurried: bool) -> float:
        """The most that a chore may take now."""
        if self.deadline is None:
            return math.inf
        now = self.now()
        spare = (self.deadline - now - self.ending_steps * self.step_seconds) / 2
        if hurried:
            spare = min(spare, CHORES * (now - self.started) - self.chore_seconds)
        return group.gather(spare)[0]

    def checkpoint_is_due(self) -> bool:
        """Under a deadline, checkpoints follow the clock: an epoch may be a second, or outlast the run."""
        if self.deadline is None or not group.gather(self.now() - self.saved >= CHECKPOINT_SECONDS)[0]:
            return False
        self.saved = self.now()
        return True
