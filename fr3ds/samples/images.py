"""Test-card images that show their own frame number and colours, even after lossy video."""

import numpy as np

from fr3ds.arrays import Array

BITS = 12
COLOURS = np.array([[255, 0, 0], [0, 255, 0], [0, 0, 255]], dtype=np.uint8)


def _cells(height: int, width: int, count: int, row: int) -> list[tuple[slice, slice]]:
    """`count` cells across one quarter of the image's height, inside its central square."""
    side = min(height, width) * 3 // 4
    edges = (width - side) // 2 + np.arange(count + 1) * side // count
    return [(slice(row * height // 4, (row + 1) * height // 4), slice(edges[n], edges[n + 1])) for n in range(count)]


def card(number: int, height: int, width: int, grey: int = 160) -> Array:
    """(H, W, 3) RGB: red, green and blue patches above the number's bits, high bit first, white for 1."""
    image = np.full((height, width, 3), grey, dtype=np.uint8)
    for cell, colour in zip(_cells(height, width, 3, 1), COLOURS, strict=True):
        image[cell] = colour
    for bit, cell in enumerate(reversed(_cells(height, width, BITS, 2))):
        image[cell] = 255 * (number >> bit & 1)
    return image


def read_card(image: Array) -> int:
    """The number on a card of any size, modulo 2**BITS."""
    cells = _cells(image.shape[0], image.shape[1], BITS, 2)
    return sum(int(image[cell].mean() > 127) << bit for bit, cell in enumerate(reversed(cells)))


def depth_card(number: int, height: int, width: int) -> Array:
    """(H, W) uint16 millimetres: 400 + 4 x column + number."""
    return np.tile(400 + 4 * np.arange(width) + number, (height, 1)).astype(np.uint16)
