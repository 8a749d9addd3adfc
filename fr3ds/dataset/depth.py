"""Depth as lerobot stores it in video: 12-bit codes on a linear or logarithmic scale."""

from functools import cache

import numpy as np

from fr3ds.arrays import Array
from fr3ds.episode import DepthScale

MAX_CODE = 4095


def _warp(metres: Array, scale: DepthScale) -> Array:
    return np.log(metres + scale.shift) if scale.use_log else metres


@cache
def code_by_millimetre(scale: DepthScale) -> Array:
    """(65536,) uint16 look-up table."""
    low, high = _warp(np.array([scale.depth_min, scale.depth_max]), scale)
    metres = np.clip(np.arange(2**16) / 1000, scale.depth_min, scale.depth_max)
    return np.rint((_warp(metres, scale) - low) / (high - low) * MAX_CODE).astype(np.uint16)


@cache
def millimetre_by_code(scale: DepthScale) -> Array:
    """(4096,) uint16 look-up table."""
    low, high = _warp(np.array([scale.depth_min, scale.depth_max]), scale)
    warped = np.linspace(low, high, MAX_CODE + 1)
    metres = np.exp(warped) - scale.shift if scale.use_log else warped
    return np.rint(metres * 1000).clip(0, 2**16 - 1).astype(np.uint16)
