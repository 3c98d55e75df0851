"""What a sweep may try, in Optuna's terms and in the recipe's."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from raydet.config import Range, Settings, TuneConfig

Params = dict[str, Any]  # as Optuna stores them: numbers, text, booleans and None

RANDOM_TRIALS = 5  # before TPE starts to use the results
DRAWS = 20
MOST_CHECKED = 64


@dataclass(frozen=True)
class Point:
    params: Params
    settings: Settings  # the changes to the recipe


class Search:
    """The recipe's `own` values first, then TPE's suggestions. No point is tried twice."""

    def __init__(self, config: TuneConfig, own: Settings) -> None:
        self.space, self.trials = config.space, config.trials
        self.distributions = {key: _distribution(values) for key, values in self.space.items()}
        self.own = Point({key: _label(own[key]) for key in own if _holds(self.space[key], own[key])}, {})

    def next(self, study: optuna.Study) -> Point | None:
        past = study.get_trials()
        if len(past) >= self.trials:
            return None
        if not past:
            return self.own
        tried = [trial.params for trial in past]
        params = next((params for params in self._candidates(past) if params not in tried), None)
        if params is None:
            return None
        return Point(params, {key: _value(self.space[key], params[key]) for key in self.space})

    def _candidates(self, past: Sequence[optuna.trial.FrozenTrial]) -> Iterator[Params]:
        # Drawn in a copy, because Optuna repeats itself in a small space and cannot take a trial back.
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=RANDOM_TRIALS, seed=len(past), constant_liar=True
        )
        copy = optuna.create_study(direction="maximize", sampler=sampler)
        copy.add_trials(past)
        for _ in range(DRAWS):
            yield copy.ask(self.distributions).params
        yield from _product({key: _some(values, len(past) + 1) for key, values in self.space.items()})

    def to_check(self) -> list[Settings]:
        """Each choice, end and whole number: in all combinations if they are few, else one at a time."""
        ends = {
            key: sorted({values.low, *_some(values, MOST_CHECKED), values.high})
            if isinstance(values, Range)
            else values
            for key, values in self.space.items()
        }
        if math.prod(map(len, ends.values())) <= MOST_CHECKED:
            return list(_product(ends))
        return [{key: value} for key, values in ends.items() for value in values]


class Grid:
    """Every row with every seed, a seed at a time, so that a partial table is a fair one."""

    def __init__(self, config: TuneConfig, seed_key: str, first_seed: int) -> None:
        lists = {key: values for key, values in config.space.items() if isinstance(values, list)}
        self.rows = config.rows or {describe(settings): settings for settings in _product(lists)}
        self.seed_key, self.seeds = seed_key, range(first_seed, first_seed + (config.seeds or 1))
        self.distributions = {
            "row": CategoricalDistribution(list(self.rows)),
            "seed": IntDistribution(self.seeds[0], self.seeds[-1]),
        }

    def next(self, study: optuna.Study) -> Point | None:
        tried = [trial.params for trial in study.get_trials()]
        for params in _product({"seed": self.seeds, "row": list(self.rows)}):
            if params not in tried:
                return Point(params, self.rows[params["row"]] | {self.seed_key: params["seed"]})
        return None

    def to_check(self) -> list[Settings]:
        return list(self.rows.values())


def describe(settings: Settings) -> str:
    return " ".join(f"{short(key)}={_shown(value)}" for key, value in settings.items()) or "the recipe"


def short(key: str) -> str:
    """A member's key without the member, of which a sweep has only one."""
    return key.split(".", 2)[-1] if key.startswith("members.") else key


def _shown(value: Any) -> str:
    return (
        f"{value:.4g}" if isinstance(value, float) else value if isinstance(value, str) else json.dumps(value)
    )


def _distribution(values: Range | list[Any]) -> BaseDistribution:
    if not isinstance(values, Range):
        return CategoricalDistribution([_label(value) for value in values])
    if isinstance(values.low, int) and isinstance(values.high, int):
        return IntDistribution(values.low, values.high, values.log)
    return FloatDistribution(values.low, values.high, values.log)


def _label(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, dict | list) else value


def _value(values: Range | list[Any], label: Any) -> Any:
    return label if isinstance(values, Range) else next(value for value in values if _label(value) == label)


def _holds(values: Range | list[Any], value: Any) -> bool:
    if not isinstance(values, Range):
        return value in values
    whole = isinstance(_distribution(values), IntDistribution)
    return isinstance(value, int | float) and values.low <= value <= values.high and not (whole and value % 1)


def _some(values: Range | list[Any], most: int) -> Sequence[Any]:
    """Of a list or of whole numbers. A range of fractions never repeats itself, so it needs none."""
    if not isinstance(values, Range):
        return [_label(value) for value in values]
    if isinstance(values.low, int) and isinstance(values.high, int):
        return range(values.low, values.high + 1)[:most]
    return []


def _product(values: Mapping[str, Sequence[Any]]) -> Iterator[dict[str, Any]]:
    return (dict(zip(values, point, strict=True)) for point in product(*values.values()))
