"""MCM-Loss, the multi-feature centre metric loss of the improved Oriented R-CNN (its eqs. 1-14)."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raydet.nn.stateful_loss import StatefulLoss, summed
from raydet.ops.precision import widen

HARD_WEIGHT = 2
EMA_STEP = 0.1

Rule = Literal["nearest", "mean", "none"]


class MCMLoss(StatefulLoss):
    """Draws each embedding to its class's proxies and away from all others. `classes` counts the background.

    Proxies learn by gradient. By the rule "mean" (eq. 3), `after_step` then moves each toward the mean of its
    class in the step. That merges a class's proxies. By "nearest" each follows only the embeddings nearest to
    it, which can drive them so far apart that no embedding is near them all, as the loss demands.
    `balanced` gives every class in the batch the same weight, however many samples it has.
    """

    def __init__(
        self,
        classes: int,
        width: int,
        proxies: int = 3,
        scale: float = 32,
        margin: float = 0,
        ema: Rule = "none",
        balanced: bool = False,
    ) -> None:
        super().__init__()
        self.scale, self.margin, self.ema, self.balanced = scale, margin, ema, balanced
        start = nn.init.kaiming_normal_(torch.empty(classes * proxies, width))
        self.proxies = nn.Parameter(start.view(classes, proxies, width))

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        """The mean loss of (N, width) embeddings with (N,) labels."""
        units = F.normalize(widen(embeddings), dim=1)
        cosines = torch.einsum("nd,ckd->nck", units, F.normalize(self.proxies, dim=2))
        own = F.one_hot(labels, len(self.proxies)).bool()
        positive = cosines[torch.arange(len(labels), device=labels.device), labels]
        pull = -self.scale * (positive - self.margin)
        push = (self.scale * (cosines + self.margin)).masked_fill(own[..., None], -torch.inf).flatten(1)
        losses = _soft_and_hard(pull) + _soft_and_hard(push)
        if self.training and self.ema != "none":
            self._note(units.detach(), own, positive.detach())
        weights = 1 / own.sum(dim=0)[labels].to(losses) if self.balanced else torch.ones_like(losses)
        return (losses * weights).sum() / weights.sum().clamp(min=1)

    def _note(self, units: Tensor, own: Tensor, positive: Tensor) -> None:
        """For each proxy: the sum of its embeddings, then their number."""
        count = positive.shape[1]
        moved = F.one_hot(positive.argmax(1), count) if self.ema == "nearest" else torch.ones_like(positive)
        shares = (own[:, :, None] * moved[:, None]).to(units)
        self.add(torch.einsum("nck,nd->ckd", shares, F.pad(units, (0, 1), value=1)))

    @torch.no_grad()
    def after_step(self) -> None:
        """The EMA step, over all workers' embeddings. A proxy that had none stays where it is."""
        seen, self.seen = self.seen, None
        if seen is None:
            return
        sums, counts = summed(seen.contiguous()).tensor_split([-1], dim=2)
        moved = F.normalize(self.proxies.lerp(sums / counts.clamp(min=1), EMA_STEP), dim=2)
        self.proxies.copy_(torch.where(counts > 0, moved, self.proxies))

    def statistics(self) -> dict[str, float]:
        """The spread: the mean cosine distance between two proxies of a class. At 0 they have merged."""
        units = F.normalize(self.proxies.detach(), dim=2)
        classes, count = units.shape[:2]
        return {"proxy_spread": float((1 - units @ units.mT).sum()) / max(classes * count * (count - 1), 1)}


def _soft_and_hard(exponents: Tensor) -> Tensor:
    """log(1 + sum of e^x) over each row, plus the weighted same for its largest x alone."""
    return F.softplus(exponents.logsumexp(dim=1)) + HARD_WEIGHT * F.softplus(exponents.amax(dim=1))
