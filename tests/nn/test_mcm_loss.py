import math

import pytest
import torch
import torch.nn.functional as F
from torch.func import functional_call
from torch.testing import assert_close

from raydet.config import load_config, shipped_recipes
from raydet.detectors.models import find_model
from raydet.nn.mcm_loss import MCMLoss


def naive_losses(loss, embeddings, labels):
    scale, margin = loss.scale, loss.margin
    for embedding, label in zip(embeddings, labels, strict=True):
        cosines = F.cosine_similarity(loss.proxies.detach(), embedding, dim=2).tolist()
        own = cosines.pop(label)
        others = [cosine for row in cosines for cosine in row]
        yield (
            math.log(1 + sum(math.exp(-scale * (s - margin)) for s in own))
            + math.log(1 + sum(math.exp(scale * (s + margin)) for s in others))
            + 2 * math.log(1 + math.exp(-scale * (min(own) - margin)))
            + 2 * math.log(1 + math.exp(scale * (max(others) + margin)))
        )


def test_the_value_when_every_cosine_is_zero():
    loss = MCMLoss(3, 2)
    loss.proxies.data[:] = torch.tensor([1.0, 0])
    value = loss(torch.tensor([[0.0, 5]]), torch.tensor([1]))
    assert value.item() == pytest.approx(math.log(4) + math.log(7) + 4 * math.log(2))


@pytest.mark.parametrize(("scale", "margin", "proxies"), [(32, 0, 3), (8, 0.2, 1), (500, 0.1, 4)])
def test_it_matches_the_equations_term_by_term(scale, margin, proxies):
    loss, embeddings, labels = MCMLoss(3, 5, proxies, scale, margin), torch.randn(9, 5), torch.arange(9) % 3
    expected = sum(naive_losses(loss, embeddings, labels)) / 9
    assert loss(embeddings, labels).item() == pytest.approx(expected, rel=1e-5)


def test_balancing_gives_each_class_present_one_share():
    loss, embeddings, labels = MCMLoss(3, 5, balanced=True), torch.randn(5, 5), torch.tensor([0, 2, 2, 2, 2])
    first, *rest = naive_losses(loss, embeddings, labels)
    assert loss(embeddings, labels).item() == pytest.approx((first + sum(rest) / 4) / 2, rel=1e-5)


def test_no_samples_cost_nothing():
    assert MCMLoss(3, 5)(torch.zeros(0, 5), torch.zeros(0, dtype=torch.long)) == 0


def test_gradients():
    loss, labels = MCMLoss(3, 4, scale=4, margin=0.1).double(), torch.tensor([0, 1, 2, 2])
    assert torch.autograd.gradcheck(
        lambda x, proxies: functional_call(loss, {"proxies": proxies}, (x, labels)),
        (torch.randn(4, 4, dtype=torch.float64, requires_grad=True), loss.proxies),
    )


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("nearest", [[0.9 + 0.09, 0.03], [-1, 0]]),  # the samples' mean is (0.9, 0.3); the far proxy has none
        ("mean", [[0.9 + 0.09, 0.03], [-0.9 + 0.09, 0.03]]),
        ("none", [[1, 0], [-1, 0]]),
    ],
)
def test_the_ema_step(rule, expected):
    loss = MCMLoss(2, 2, proxies=2, ema=rule)
    loss.proxies.data[:] = torch.tensor([[[1.0, 0], [-1, 0]], [[0, 3], [0, -3]]])
    loss(torch.tensor([[2.0, 0], [4, 3]]), torch.tensor([0, 0]))
    loss.after_step()
    loss.after_step()  # samples count once
    assert_close(loss.proxies[0], F.normalize(torch.tensor(expected, dtype=torch.float32), dim=1))
    assert loss.proxies[1].tolist() == [[0, 3], [0, -3]]


def test_the_default_rule_lets_the_loss_fall_where_background_surrounds_the_centre():
    """As in a RoI head: the features are centred, and most of them are background."""
    loss, layer, labels = MCMLoss(2, 16), torch.nn.Linear(16, 16, bias=False), (torch.arange(128) < 8).long()
    optimizer, values = torch.optim.Adam([*loss.parameters(), *layer.parameters()], 1e-3), []
    for _ in range(200):
        features = torch.randn(128, 16) + labels[:, None]
        optimizer.zero_grad()
        (value := loss(layer(features - features.mean(dim=0)), labels)).backward()
        optimizer.step()
        loss.after_step()
        values.append(value.item())
    assert sum(values[-10:]) < sum(values[:10]) / 4
    assert loss.statistics()["proxy_spread"] > 0.5  # so their number matters


@pytest.mark.parametrize("recipe", shipped_recipes())
def test_no_shipped_recipe_merges_its_proxies(recipe):
    for member in load_config(recipe).members.values():
        assert getattr(find_model(member.model), "mcm_ema", "none") == "none"


def test_only_the_printed_rule_merges_a_class_s_proxies():
    spreads = {}
    for rule in ("nearest", "mean"):
        loss = MCMLoss(2, 16, ema=rule)
        modes = loss.proxies.detach().flatten(0, 1).clone()
        for _ in range(60):
            loss(modes + torch.randn_like(modes) / 20, torch.arange(6) // 3)
            loss.after_step()
        spreads[rule] = loss.statistics()["proxy_spread"]
    assert spreads["mean"] < 0.01
    assert spreads["nearest"] > 0.7
