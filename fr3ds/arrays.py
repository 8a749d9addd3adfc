"""The type of every array here. Comments give each one's shape and unit."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
