"""A detector in training: one optimiser step, and the state that a restart needs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from raydet.boxes import Detections
from raydet.config import TrainConfig
from raydet.detectors.precision import half_type, use_half
from raydet.detectors.protocol import Detector
from raydet.ops.onednn import prefer_onednn
from raydet.training import group
from raydet.training.average import Average
from raydet.training.optimizer import make_optimizer, make_skippable, rate, with_defaults
from raydet.training.passes import Passes

CHECK_EVERY = {"cpu": 1, "cuda": 50}  # steps


class Learner:
    def __init__(self, detector: Detector, config: TrainConfig, steps_per_epoch: int, first: int = 0) -> None:
        """`first` is the step of the schedule to begin at, for weights that have had that many."""
        self.device = next(detector.parameters()).device
        self.detector, self.config = detector.train(), with_defaults(config, detector)
        self.steps, self.steps_per_epoch = 0, steps_per_epoch
        self.first, self.passed = first, float(first)  # steps of the schedule; see `hurry`
        self._average = Average(detector)  # before `use_half`: it stays fp32
        self.dtype = dtype = half_type(self.device) if config.precision == "auto" else None
        if self.device.type == "cpu":
            detector.speed_up_on_cpu(own_norms=not config.sync_norm or group.size() == 1)
            if not dtype:
                prefer_onednn(detector)
        if dtype:
            use_half(detector, self.device, dtype)
        self.scaler = torch.GradScaler(self.device.type, enabled=dtype == torch.float16)
        self.optimizer = make_optimizer(detector, self.config)
        self.momenta = {
            norm: norm.momentum
            for norm in detector.modules()
            if isinstance(norm, nn.modules.batchnorm._BatchNorm) and norm.momentum
        }
        self.fixed_statistics = False
        self._trained = [parameter for parameter in detector.parameters() if parameter.requires_grad]
        self.passes = Passes(detector, config, self.device)
        self._diverged = torch.zeros((), device=self.device)  # 1 from the first step that was not finite

    @property
    def average(self) -> Detector:
        """The moving average of the weights, in evaluation mode."""
        return self._average.detector

    def fix_statistics(self) -> None:
        """Make the batch norms keep the statistics that they have, and normalise by those in training too."""
        self.fixed_statistics = True
        for norm in self.momenta:
            norm.eval()

    @property
    def lr(self) -> float:
        assert self.config.lr
        return self.config.lr * rate(self.config, self.passed, self.steps_per_epoch, self.steps, self.first)

    @property
    def steps_left(self) -> float:
        """Of the schedule."""
        return self.config.epochs * self.steps_per_epoch - self.passed

    @property
    def hurried(self) -> bool:
        return self.passed > self.first + self.steps

    def slow_down(self) -> None:
        """Go back to the step of the schedule that the steps taken would have reached without `hurry`."""
        self.passed = self.first + self.steps

    def hurry(self, steps: float) -> None:
        """Pass over as much of the schedule as lets this many steps, each with this call, end it."""
        if steps < 1:
            self.passed += self.steps_left
        elif steps < self.steps_left:
            self.passed += self.steps_left / steps - 1

    @property
    def _memory(self) -> float:
        """The most that a running mean may keep of its past, so that it forgets the random start quickly."""
        return self.steps / (self.steps + 9)

    def backward(self, images: Tensor, targets: Sequence[Detections]) -> dict[str, Tensor]:
        """Leave the mean of all workers' gradients on the parameters, and return this worker's losses."""
        # Seeded by the step, a restarted run samples the same anchors and RoIs as an unbroken one.
        seed = np.random.SeedSequence([self.config.seed, self.steps, group.rank()])
        torch.manual_seed(seed.generate_state(1)[0])
        # At YOLO's own momentum the starting variance outlasts a short run, and its model then finds nothing.
        for norm, momentum in self.momenta.items():
            norm.momentum = max(momentum, 1 - self._memory)
        settled = all(norm.momentum == momentum for norm, momentum in self.momenta.items())
        self.optimizer.zero_grad()
        losses = self.passes.run(images, targets, self.scaler.scale, settled)
        self.scaler.unscale_(self.optimizer)
        return losses

    def step(self, images: Tensor, targets: Sequence[Detections]) -> dict[str, Tensor]:
        """Learn from a batch. A step whose loss is not finite changes no weight: see `check`."""
        losses = self.backward(images, targets)
        assert self.config.clip_norm
        norm = nn.utils.clip_grad_norm_(self._trained, self.config.clip_norm)
        watched = list(losses.values())
        if not self.scaler.is_enabled():  # in fp16 an overflow is routine, and the scaler skips that step
            watched.append(norm)
            self.optimizer.found_inf = self._diverged  # type: ignore[attr-defined]  # the scaler's own signal
        self._diverged.masked_fill_(~torch.stack(watched).isfinite().all(), 1)
        for parameters in self.optimizer.param_groups:
            parameters["lr"] = self.lr * parameters.get("share", 1)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.detector.after_step()
        self.steps += 1
        self.passed += 1
        if self.steps % CHECK_EVERY[self.device.type] == 0:
            self.check()
        self._average.update(min(self.config.ema_decay, self._memory))
        return losses

    def check(self) -> None:
        """Raise FloatingPointError if training has diverged. Asking stalls a GPU, so few steps do."""
        if self._diverged:
            raise FloatingPointError

    def agree(self) -> None:
        """Give every worker the first one's average: norm layers' statistics differ between them."""
        if group.size() > 1:
            for buffer in self.average.buffers():
                torch.distributed.broadcast(buffer, src=0)

    def state_dict(self) -> dict[str, Any]:
        self.check()
        parts = {name: getattr(self, name).state_dict() for name in _STATEFUL}
        place = {"steps": self.steps, "first": self.first, "passed": self.passed}
        return {**place, "fixed_statistics": self.fixed_statistics, **parts}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        self.first, self.passed = state.get("first", 0), state.get("passed", self.steps)
        if state.get("fixed_statistics"):
            self.fix_statistics()
        for name in _STATEFUL:
            if state[name]:  # a scaler that was off, as on a CPU, has no state for one that is on
                getattr(self, name).load_state_dict(state[name])
        make_skippable(self.optimizer)  # older checkpoints bring their own settings


_STATEFUL = ("detector", "average", "optimizer", "scaler")
