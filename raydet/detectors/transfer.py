"""Starting one detector from another's weights."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from raydet.detectors.checkpoint import State
from raydet.detectors.protocol import BACKGROUND, Detector
from raydet.errors import UserError


def match_classes(names: Sequence[str | None], classes: Sequence[str]) -> list[int | None]:
    """Each name's index in `classes`, or None. Case counts only where it tells two classes apart."""
    loose = {name.casefold(): index for index, name in enumerate(classes)}
    exact = {name: index for index, name in enumerate(classes)}
    return [None if name is None else exact.get(name, loose.get(name.casefold())) for name in names]


@torch.no_grad()
def transfer(
    detector: Detector,
    state: State,
    file: Path,
    class_rows: Mapping[str, Tensor] | None = None,
    labels: Sequence[int | None] = (),
) -> float:
    """Copy the weights that fit by name and shape, and return their share of the detector's.

    Rows that belong to a class go to the class that `labels` gives for it; `class_rows` are the source's.
    """
    pairs = [*reversed([*enumerate(labels)]), (BACKGROUND, BACKGROUND)]  # of merged classes, the first wins
    keys = {_plain(key): key for key in state}
    own_rows, own, copied = detector.class_rows(), detector.state_dict(), 0
    for name, weights in own.items():
        key = keys.get(_plain(name))
        if key is None or state[key].shape[1:] != weights.shape[1:]:
            continue
        if name in own_rows:
            for old, new in pairs if class_rows else ():
                assert class_rows
                rows = state[key][class_rows[key] == old]
                if new is not None and len(rows) == (own_rows[name] == new).sum():
                    weights[own_rows[name] == new] = rows
        elif state[key].shape == weights.shape:
            copied += weights.copy_(state[key]).numel()
    share = copied / sum(weights.numel() for name, weights in own.items() if name not in own_rows)
    if share < 0.5:
        raise UserError(
            f"{file}: fills only {share:.0%} of this model's weights. Name the model and size it is from."
        )
    return share


def _plain(key: str) -> str:
    """timm's ResNets have the same layers as MMRotate's, one level down."""
    return key.replace("backbone.body.", "backbone.")
