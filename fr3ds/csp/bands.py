"""The orthonormal DCT-II along a chunk's K steps, and its split into a coarse and a fine band."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fr3ds.arrays import Array
from fr3ds.errors import require_range


class Bands(NamedTuple):
    low: Array  # (..., lambda, arm columns)
    high: Array  # (..., K - lambda, arm columns)
    gripper: Array  # (..., K, other columns), still in time


@lru_cache(maxsize=16)
def dct_matrix(steps: int) -> Array:
    """(K, K): a row for each coefficient. Its transpose is its inverse."""
    matrix = np.cos(np.pi / steps * np.outer(np.arange(steps), np.arange(steps) + 0.5))
    return matrix / np.linalg.norm(matrix, axis=1, keepdims=True)


def dct(chunks: Array) -> Array:
    """(..., K, columns) -> the same shape."""
    return dct_matrix(chunks.shape[-2]).astype(np.result_type(chunks, np.float32)) @ chunks


def idct(coefficients: Array) -> Array:
    return dct_matrix(coefficients.shape[-2]).T.astype(np.result_type(coefficients, np.float32)) @ coefficients


def split(chunks: Array, low: int, arm: Sequence[int]) -> Bands:
    """(..., K, columns) -> the first `low` coefficients of the `arm` columns, the rest, and the other columns."""
    require_range("low", low, 0, chunks.shape[-2])
    coefficients = dct(chunks[..., list(arm)])
    return Bands(coefficients[..., :low, :], coefficients[..., low:, :], np.delete(chunks, list(arm), axis=-1))


def join(bands: Bands, arm: Sequence[int]) -> Array:
    """The inverse of `split`."""
    columns = np.concatenate([idct(np.concatenate([bands.low, bands.high], axis=-2)), bands.gripper], axis=-1)
    return columns[..., np.argsort([*arm, *(c for c in range(columns.shape[-1]) if c not in arm)])]
