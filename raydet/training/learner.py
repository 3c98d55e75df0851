"""A detector in training: one optimiser step, and the state that a restart needs."""

from collections import Counter
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from raydet.boxes import Detections
from raydet.config import TrainConfig
from raydet.detectors.precision import half_type, use_half
from raydet.detectors.protocol import Detector
from raydet.ops.depthwise import speed_up_depthwise
from raydet.training import group
from raydet.training.optimizer import make_optimizer, rate, with_defaults
from raydet.training.replay import Replay, has_room

STEADY_STEPS = 10


class Learner:
    def __init__(self, detector: Detector, config: TrainConfig, steps_per_epoch: int, first: int = 0) -> None:
        """`first` is the step of the schedule to begin at, for weights that have had that many."""
        self.device = next(detector.parameters()).device
        self.detector, self.config = detector.train(), with_defaults(config, detector)
        self.steps, self.steps_per_epoch = 0, steps_per_epoch
        self.first, self.passed = first, float(first)  # steps of the schedule; see `hurry`
        self.average = deepcopy(detector).eval().requires_grad_(False)  # before `use_half`: it stays fp32
        if self.device.type == "cpu":
            speed_up_depthwise(detector)
        dtype = half_type(self.device) if config.precision == "auto" else None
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
        # Listed once: walking the modules in every step costs a GPU a tenth of its time.
        self._averaged = _tensors(self.average), _tensors(detector)
        self._trained = [parameter for parameter in detector.parameters() if parameter.requires_grad]
        # Several workers average their gradients through hooks, which a replay would pass by.
        self._to_record = detector.replayable() if self.device.type == "cuda" and group.size() == 1 else None
        self._shapes: Counter[torch.Size] = Counter()
        self.network: nn.Module = detector
        if group.size() > 1:  # a batch without objects leaves the box layers unused
            self.network = DistributedDataParallel(detector, find_unused_parameters=True)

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
        self._record_when_steady(images)
        self.optimizer.zero_grad()
        losses = self.network(images, targets)
        self.scaler.scale(torch.stack(list(losses.values())).sum()).backward()
        self.scaler.unscale_(self.optimizer)
        return {name: loss.detach() for name, loss in losses.items()}

    def _record_when_steady(self, images: Tensor) -> None:
        """Replay the network from when the norms' momenta have settled, if most batches have this shape."""
        if self._to_record is None:
            return
        self._shapes[images.shape] += 1
        usual = self._shapes[images.shape] > max(STEADY_STEPS, self._shapes.total() / 2)
        if usual and all(norm.momentum == momentum for norm, momentum in self.momenta.items()):
            if has_room(self.device):
                self._to_record.forward = Replay(self._to_record, images)
            self._to_record = None

    def step(self, images: Tensor, targets: Sequence[Detections]) -> dict[str, Tensor]:
        """Learn from a batch. If training has diverged, raise FloatingPointError and keep the weights."""
        losses = self.backward(images, targets)
        assert self.config.clip_norm
        norm = nn.utils.clip_grad_norm_(self._trained, self.config.clip_norm)
        # In fp16 an overflowing gradient is routine: the scaler skips that step.
        if (
            not torch.stack([*losses.values(), *([] if self.scaler.is_enabled() else [norm])])
            .isfinite()
            .all()
        ):
            raise FloatingPointError
        for parameters in self.optimizer.param_groups:
            parameters["lr"] = self.lr * parameters.get("share", 1)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.detector.after_step()
        self.steps += 1
        self.passed += 1
        self._update_average()
        return losses

    @torch.no_grad()
    def _update_average(self) -> None:
        decay = min(self.config.ema_decay, self._memory)
        (means, mean_counts), (nows, counts) = self._averaged
        torch._foreach_lerp_(means, nows, 1 - decay)  # a few kernels, in place of one for each tensor
        if counts:
            torch._foreach_copy_(mean_counts, counts)

    def agree(self) -> None:
        """Give every worker the first one's average: norm layers' statistics differ between them."""
        if group.size() > 1:
            for buffer in self.average.buffers():
                torch.distributed.broadcast(buffer, src=0)

    def state_dict(self) -> dict[str, Any]:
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


_STATEFUL = ("detector", "average", "optimizer", "scaler")


def _tensors(module: nn.Module) -> tuple[list[Tensor], list[Tensor]]:
    """The floating-point parameters and buffers, and the others."""
    tensors = [*module.parameters(), *module.buffers()]
    return [one for one in tensors if one.is_floating_point()], [
        one for one in tensors if not one.is_floating_point()
    ]
