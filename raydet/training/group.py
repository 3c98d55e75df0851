"""The workers that train one member together. Without a process group there is just one."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch.distributed as dist

Item = TypeVar("Item")
Result = TypeVar("Result")


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def gather(value: Result) -> list[Result]:
    """Every worker's value, on every worker, once all have arrived."""
    values: list[Any] = [value] * size()
    if size() > 1:
        dist.all_gather_object(values, value)
    return values


def on_first(function: Callable[[], Result]) -> Result:
    """What `function` returns on the first worker, on every worker. The others do not call it."""
    result: Any = gather(function() if rank() == 0 else None)[0]
    return result


def share_out(function: Callable[[Sequence[Item]], list[Result]], items: Sequence[Item]) -> list[Result]:
    """A result for every item, in order. Each worker calls `function` on its share of the items."""
    shares = gather(function(items[rank() :: size()]))
    return [shares[index % size()][index // size()] for index in range(len(items))]
