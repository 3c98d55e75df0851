"""Groups of vectors that a chain of close pairs joins, found without multiplying every pair.

Each vector is sketched by the side that it takes of random planes. Two sketches differ in each bit with a
chance that is their angle over pi (Charikar, Similarity Estimation Techniques from Rounding Algorithms,
2002), so a count of bits rules out most pairs. The rest are multiplied.
"""

from functools import cache, partial
from typing import Any

import numpy as np
from numba import njit
from numba.extending import intrinsic
from numpy.typing import NDArray

from raydet.boxes import Ints
from raydet.boxes.overlap import kernel

Singles = NDArray[np.float32]

BITS = 1024
# The chance that the bits rule out a pair that is only just close enough. Less leaves more to multiply.
MISS, MISS_AMONG_MANY = 1e-9, 1e-6
MANY = 20_000  # vectors
ROUNDING = 1e-4  # more than float32 loses in a bound
BLOCK = 256  # vectors whose sketches stay in the processor's cache together


def chained(vectors: Singles, least: float, within: Ints) -> Ints:
    """Return the first row of each row's group, where a dot product above `least` links two rows.

    Only rows with the same value in `within` are compared: give the groups of a lower `least`, or zeros.
    """
    firsts, order = np.arange(len(vectors)), within.argsort(kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(within[order])) + 1):
        if len(rows) > 1:
            own = vectors if len(rows) == len(vectors) else vectors[rows]
            cosines = _cosine_bounds(MISS_AMONG_MANY if len(rows) > MANY else MISS)
            firsts[rows] = rows[_link(own, least, *_sketch(own), cosines)]
    return firsts


def _sketch(vectors: Singles) -> tuple[NDArray[np.uint64], Singles, Singles]:
    """Each vector's bits, length and offset, after taking away the mean.

    A fixed camera's frames differ only in what is left. With the angle between two such rests,
    their vectors' product is `offset + offset' + length * length' * cos(angle)`.
    """
    mean, planes = vectors.mean(axis=0), _planes(vectors.shape[1])
    bits, lengths = [], []
    for start in range(0, len(vectors), BLOCK):
        rests = vectors[start : start + BLOCK] - mean
        bits.append(np.packbits(rests @ planes > 0, axis=1).view(np.uint64))
        lengths.append(np.linalg.norm(rests, axis=1))
    return np.concatenate(bits), np.concatenate(lengths), vectors @ mean - mean @ mean / 2


@cache
def _planes(dimensions: int) -> Singles:
    return np.random.default_rng(0).standard_normal((dimensions, BITS), dtype=np.float32)


@cache
def _cosine_bounds(miss: float) -> Singles:
    """For each count of differing bits, the largest cosine that could have given it."""
    from scipy.special import betaincinv  # slow to load

    differing = np.arange(1, BITS + 1)
    angles = np.pi * betaincinv(differing, BITS - differing + 1, miss)
    return np.cos([0, *angles]).astype(np.float32)


@intrinsic
def _count_bits(_: Any, word: Any) -> Any:
    """The processor's own instruction, for which Numba has no name."""
    return word(word), lambda _context, builder, _signature, arguments: builder.ctpop(arguments[0])


@partial(kernel, fastmath=True)
def _link(
    vectors: Singles,
    least: float,
    bits: NDArray[np.uint64],
    lengths: Singles,
    offsets: Singles,
    cosines: Singles,
) -> NDArray[np.int32]:
    firsts = np.arange(len(vectors), dtype=np.int32)
    for start in range(0, len(vectors), BLOCK):
        end = min(start + BLOCK, len(vectors))
        words = np.ascontiguousarray(bits[start:end].T)
        own_firsts, own_lengths, own_offsets = firsts[start:end], lengths[start:end], offsets[start:end]
        longest, furthest = own_lengths.max(), own_offsets.max()
        differing = np.empty(end - start, dtype=np.uint64)
        for row in range(end):
            if not _count_others(own_firsts, firsts[row]):  # as with nearly all frames of a fixed camera
                continue
            fewest = _count_differences(bits[row], words, differing)
            length, wanted = lengths[row], np.float32(least - ROUNDING - offsets[row])
            if furthest + length * longest * max(cosines[fewest], 0) <= wanted:  # as with unrelated scenes
                continue
            for i in range(end - start):
                if (
                    own_offsets[i] + length * own_lengths[i] * cosines[differing[i]] > wanted
                    and own_firsts[i] != firsts[row]
                    and _product(vectors[row], vectors[start + i]) > np.float32(least)
                ):
                    _join(firsts[:end], firsts[row], own_firsts[i])
    return firsts


@njit(fastmath=True)
def _count_others(firsts: NDArray[np.int32], first: int) -> int:
    count = 0
    for i in range(len(firsts)):
        count += firsts[i] != first
    return count


@njit
def _count_differences(
    sketch: NDArray[np.uint64], words: NDArray[np.uint64], out: NDArray[np.uint64]
) -> np.uint64:
    """Fill `out` and return its least value. `words` has a column for each of the other sketches."""
    fewest = np.uint64(BITS)
    for i in range(len(out)):
        count = np.uint64(0)
        for word in range(BITS // 64):
            count += _count_bits(sketch[word] ^ words[word, i])
        out[i] = count
        fewest = count if count < fewest else fewest
    return fewest


@njit(fastmath=True)
def _product(one: Singles, other: Singles) -> np.float32:
    total = np.float32(0)
    for i in range(len(one)):
        total += one[i] * other[i]
    return total


@njit
def _join(firsts: NDArray[np.int32], one: int, other: int) -> None:
    kept, dropped = min(one, other), max(one, other)
    later = firsts[dropped:]
    for i in range(len(later)):
        if later[i] == dropped:
            later[i] = kept
