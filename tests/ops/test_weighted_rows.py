import pytest
import torch

from raydet.ops.weighted_rows import weighted_rows, weighted_rows_on_device


@pytest.mark.parametrize("function", [weighted_rows, weighted_rows_on_device])
def test_matches_indexing(function, device, assert_same_with_gradients):
    table = torch.randn(6, 19, device=device, requires_grad=True)
    rows = torch.randint(6, (30, 4), dtype=torch.int32, device=device)  # rows repeat, within a sum too
    weights = torch.randn(30, 4, device=device, requires_grad=True)
    expected = (table[rows] * weights[..., None]).sum(dim=1)
    assert_same_with_gradients(function(table, rows, weights), expected, [table, weights])
