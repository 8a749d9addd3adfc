"""A training run's folder: JSON, safetensors and ONNX, and no pickle."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from fr3ds.errors import UsageError, reading
from fr3ds.fdn.config import Config
from fr3ds.fdn.feed import Scale

FORMAT_VERSION = 1
RECORD, WEIGHTS, ONNX, CHECKPOINT = "run.json", "model.safetensors", "model.onnx", "checkpoint.safetensors"


class _Version(msgspec.Struct):
    format_version: int


class Record(msgspec.Struct, frozen=True):
    """run.json."""

    config: Config
    fps: float
    joints: int  # of the arm; the model may have more
    recipe: dict[str, Any]
    trained_on: list[str]  # fingerprints of the episodes, those of pretraining too
    mean: list[float]
    std: list[float]
    linear: list[list[float]]  # (C + 1, 6), the linear baseline
    format_version: int = FORMAT_VERSION

    @property
    def scale(self) -> Scale:
        return Scale(np.array(self.mean), np.array(self.std))

    def save(self, folder: Path) -> None:
        content = msgspec.json.encode(self, enc_hook=lambda number: number.item())  # NumPy's scalars
        (folder / f"{RECORD}.tmp").write_bytes(msgspec.json.format(content))
        (folder / f"{RECORD}.tmp").replace(folder / RECORD)


def read_record(folder: Path) -> Record:
    if not (folder / RECORD).is_file():
        raise UsageError(f"{folder} has no {RECORD}. Give the folder that `fr3ds fdn train` wrote.")
    with reading(str(folder / RECORD)):
        content = (folder / RECORD).read_bytes()
        if msgspec.json.decode(content, type=_Version).format_version > FORMAT_VERSION:
            raise UsageError(f"{folder} comes from a newer fr3ds. Upgrade to use it.")
        return msgspec.json.decode(content, type=Record)


def finished_run(run: str | Path) -> tuple[Path, Record]:
    folder = Path(run).expanduser()
    record = read_record(folder)
    if not (folder / WEIGHTS).is_file():
        raise UsageError(f"The training in {folder} has not finished. Run its command again to resume it.")
    return folder, record
