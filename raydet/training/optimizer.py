"""The optimiser and its schedule."""

import math
from typing import Any

import torch

from raydet.config import TrainConfig
from raydet.detectors.protocol import Detector

FINAL_RATE = 0.01  # where the cosine and linear schedules end


def with_defaults(config: TrainConfig, detector: Detector) -> TrainConfig:
    defaults = detector.optimizer_defaults[config.optimizer]
    return config.model_copy(
        update={key: value for key, value in defaults.items() if getattr(config, key) is None}
    )


def make_optimizer(detector: Detector, config: TrainConfig) -> torch.optim.Optimizer:
    """Weight decay applies to kernels and matrices, not to biases and norms."""
    trainable = [parameter for parameter in detector.parameters() if parameter.requires_grad]
    groups: list[dict[str, Any]] = [
        {"params": [p for p in trainable if p.ndim > 1], "weight_decay": config.weight_decay},
        {"params": [p for p in trainable if p.ndim <= 1], "weight_decay": 0.0},
    ]
    if config.backbone_rate != 1:
        backbone = set(detector.backbone().parameters())
        groups = [
            group | {"params": [p for p in group["params"] if (p in backbone) == inside], "share": share}
            for group in groups
            for inside, share in [(False, 1), (True, config.backbone_rate)]
        ]
    if config.optimizer == "sgd":
        return make_skippable(torch.optim.SGD(groups, momentum=config.momentum, fused=True))
    return torch.optim.AdamW(groups, betas=(config.momentum, 0.999), fused=True)


def make_skippable(optimizer: torch.optim.Optimizer) -> torch.optim.Optimizer:
    """A fused optimiser skips a step on the device's own word. Fused SGD needs every momentum to exist."""
    for group in optimizer.param_groups if isinstance(optimizer, torch.optim.SGD) else ():
        group["fused"] = True
        for parameter in group["params"]:
            if optimizer.state[parameter].get("momentum_buffer") is None:
                optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def rate(
    config: TrainConfig, step: float, steps_per_epoch: int, taken: int | None = None, first: int = 0
) -> float:
    """The share of `lr` at a step of the schedule, counted from 0. Warm-up takes at most a quarter of it.

    A training that hurries has `taken` fewer steps than it has passed, and a renewed one began at `first`.
    """
    total = config.epochs * steps_per_epoch
    spans = [(step if taken is None else taken, config.warmup_steps), (step - first, (total - first) // 4)]
    warmed = max(done / span if done < span else 1.0 for done, span in spans)
    warm = config.warmup_from + (1 - config.warmup_from) * warmed if warmed < 1 else 1.0
    if config.schedule == "step":
        return warm * 0.1 ** sum(step >= epoch * steps_per_epoch for epoch in config.decay_epochs)
    left = (1 + math.cos(math.pi * step / total)) / 2 if config.schedule == "cosine" else 1 - step / total
    return warm * (FINAL_RATE + (1 - FINAL_RATE) * left)
