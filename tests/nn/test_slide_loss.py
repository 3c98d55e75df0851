import math

import pytest
import torch
from torch.testing import assert_close

from raydet.nn.slide_loss import EMASlideLoss


@pytest.mark.parametrize(
    ("mean", "targets", "exponents"),
    [
        (0.5, [0, 0.39, 0.45, 0.5, 0.8, 1], [0, 0, 0.5, 0.5, 0.2, 0]),
        (0.05, [0, 0.09, 0.15, 0.3], [0, 0, 0.8, 0.7]),  # the mean is floored at 0.2
    ],
)
def test_the_weights(mean, targets, exponents):
    loss = EMASlideLoss()
    loss.mean_iou.fill_(mean)
    # A logit of 0 costs ln 2, whatever its target.
    assert_close(
        loss(torch.zeros(len(targets)), torch.tensor(targets)), torch.tensor(exponents).exp() * math.log(2)
    )


def test_gradients():
    logits, targets = torch.randn(20, dtype=torch.float64, requires_grad=True), torch.rand(20).double()
    loss = EMASlideLoss().double()
    loss.mean_iou.fill_(0.5)
    assert torch.autograd.gradcheck(lambda x: loss(x, targets), logits)


def test_the_mean_follows_the_ious_and_is_saved():
    loss, expected = EMASlideLoss(), 1.0
    for step, ious in [(1, [0.2, 0.4]), (2000, [0.9]), (2001, [0.5, 0.6, 0.1])]:
        loss.steps.fill_(step - 1)
        loss.note(torch.tensor(ious))
        loss.after_step()
        decay = 0.999 * (1 - math.exp(-step / 2000))
        expected = decay * expected + (1 - decay) * sum(ious) / len(ious)
    loss.note(torch.zeros(0))
    loss.after_step()
    loss.after_step()
    assert loss.state_dict() == {"mean_iou": pytest.approx(expected, rel=1e-5), "steps": 2001}
