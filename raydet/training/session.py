"""Where the loop's checkpoints and progress go, in a process without Ray."""

from pathlib import Path
from typing import Any, BinaryIO

import torch

from raydet.files import atomic
from raydet.training import group
from raydet.training.folder import MemberFolder

State = dict[str, Any]


class Session:
    """Keeps the last checkpoint in the member's folder. `RaySession` hands them to Ray in its place."""

    def __init__(self, folder: MemberFolder) -> None:
        self.folder = folder

    def load(self) -> State | None:
        """The state after the last finished epoch, if there is one."""
        return read_state(self.folder.checkpoint) if self.folder.checkpoint.exists() else None

    def save(self, state: State, metrics: dict[str, float]) -> None:
        """Every worker calls this at the end of each epoch."""
        if group.rank() == 0:
            with atomic(self.folder.checkpoint) as scratch:
                write_state(state, scratch)

    def show(self, epoch: int, fraction: float, text: str) -> None:
        """The first worker calls this every few seconds."""


def read_state(file: Path | BinaryIO) -> State:
    return torch.load(file, map_location="cpu", weights_only=True)


def write_state(state: State, path: Path) -> None:
    with path.open("wb") as file:  # given a path, PyTorch would not say that the disk is full
        torch.save(state, file)
