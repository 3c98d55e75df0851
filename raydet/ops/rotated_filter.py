"""Active rotating filters (Zhou et al., Oriented Response Networks, 2017)."""

from torch import Tensor


def active_rotated_filter(weight: Tensor, indices: Tensor) -> Tensor:
    """(O * R, I * A, kh, kw): R turned copies of each filter of an (O, I, A, kh, kw) weight.

    `indices` are (A, kh, kw, R): the place, counted from 1, to which each turn moves each entry of a filter.
    """
    sources = indices.flatten(0, 2).T.argsort(dim=1)
    turned = weight.flatten(2).index_select(2, sources.flatten()).unflatten(2, sources.shape)
    return turned.transpose(1, 2).reshape(len(weight) * len(sources), -1, *weight.shape[3:])
