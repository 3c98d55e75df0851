"""Sharing a run's time among jobs that cannot all run at once."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Need:
    """A job's seconds, from the start of its workers to its last prediction."""

    least: float  # with just enough steps to be worth starting
    whole: float  # with all of its epochs


class Timetable:
    """Deals the jobs out to `lanes`, each of which runs one at a time, so that all have like work."""

    def __init__(self, needs: Mapping[str, Need], lanes: int) -> None:
        self.needs, self.lanes = needs, [list[str]() for _ in range(lanes)]
        for name in sorted(needs, key=lambda name: -needs[name].whole):
            min(self.lanes, key=lambda lane: self._sum(lane).whole).append(name)

    @property
    def least(self) -> float:
        return max(self._sum(lane).least for lane in self.lanes)

    @property
    def whole(self) -> float:
        return max(self._sum(lane).whole for lane in self.lanes)

    def is_next(self, name: str, ended: Collection[str]) -> bool:
        lane = self._lane(name)
        return all(other in ended for other in lane[: lane.index(name)])

    def share(self, name: str, seconds: float) -> float:
        """What a job gets of the `seconds` that are left at its start: the rest is for those behind it."""
        lane = self._lane(name)
        own, rest = self.needs[name], self._sum(lane[lane.index(name) :])
        if seconds < rest.least or rest.whole == rest.least:
            return seconds * own.least / rest.least
        return own.least + (seconds - rest.least) * (own.whole - own.least) / (rest.whole - rest.least)

    def trained(self, name: str, seconds: float) -> float:
        """About how much of its epochs a job gets through, from 0 to 1, if all have `seconds`."""
        lane = self._sum(self._lane(name))
        return 1 if seconds >= lane.whole else max(seconds - lane.least, 0) / max(lane.whole - lane.least, 1)

    def _lane(self, name: str) -> list[str]:
        return next(lane for lane in self.lanes if name in lane)

    def _sum(self, names: list[str]) -> Need:
        needs = [self.needs[name] for name in names]
        return Need(sum(need.least for need in needs), sum(need.whole for need in needs))
