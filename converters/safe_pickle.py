"""Load a pickle of plain containers and NumPy arrays without running its code."""

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from fr3ds.errors import DataError, reading

_ARRAY_TYPE = object()  # stands in for np.ndarray, whose constructor can read any address


def _empty_array(kind: object, *_: object) -> Any:
    """What NumPy's `_reconstruct` is for: an array for the pickle's next step to fill."""
    return np.empty(0, np.uint8)


def _latin1(text: str, encoding: str) -> bytes:
    """Protocol 2 spells bytes as a call of `_codecs.encode`."""
    return text.encode("latin1")


_ALLOWED: dict[tuple[str, str], Any] = {
    ("numpy", "ndarray"): _ARRAY_TYPE,
    ("numpy", "dtype"): np.dtype,
    ("numpy._core.multiarray", "_reconstruct"): _empty_array,
    ("numpy._core.multiarray", "scalar"): np.float64().__reduce__()[0],
    ("numpy._core.numeric", "_frombuffer"): np.empty(1).__reduce_ex__(5)[0],
    ("collections", "OrderedDict"): OrderedDict,
    ("_codecs", "encode"): _latin1,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        allowed = _ALLOWED.get((module.replace("numpy.core.", "numpy._core."), name))
        if allowed is None:
            raise DataError(
                f"it calls {module}.{name}, and fr3ds loads only plain containers and NumPy arrays from a pickle"
            )
        return allowed


def load(file: BinaryIO) -> Any:
    return _Unpickler(file).load()


def load_npy(path: Path) -> Any:
    """A .npy file: its array of numbers, or the one object that was pickled into it."""
    with reading(path.name), path.open("rb") as file:
        version = np.lib.format.read_magic(file)
        header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
        return load(file).tolist() if header(file)[2].hasobject else np.array(np.lib.format.open_memmap(path, "r"))
