"""A dataset's schema: the stored one, or a guess."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import msgspec
import numpy as np
import pyarrow as pa

from fr3ds.arrays import Array
from fr3ds.dataset import layout
from fr3ds.dataset.columns import to_numpy
from fr3ds.dataset.data_file import open_parquet
from fr3ds.dataset.info import read_json
from fr3ds.dataset.read import Dataset
from fr3ds.errors import DataError, reading
from fr3ds.schema.features import may_be_reference, role_of, timing_of
from fr3ds.schema.groups import Schema
from fr3ds.schema.guess import MAX_COLUMNS, Described, Sample, guess_schema
from fr3ds.schema.modality import segments_of
from fr3ds.schema.override import override
from fr3ds.schema.stated import StatedGroup

SAMPLE_ROWS, SAMPLE_STRETCHES = 6000, 6
_SCHEMAS: WeakKeyDictionary[Dataset, Schema] = WeakKeyDictionary()
T = TypeVar("T")


def schema_of(dataset: Dataset, stated: Sequence[StatedGroup] = ()) -> Schema:
    """The schema in meta/fr3ds.json while it fits info.json, or else a guess; `stated` is laid over either.

    It is worked out once for each `Dataset`. Only a damaged info.json, or a `stated` that does not fit, raises.
    """
    if dataset not in _SCHEMAS:
        _SCHEMAS[dataset] = stored_schema(dataset) or _guess(dataset)
    return override(_SCHEMAS[dataset], described_features(dataset), stated) if stated else _SCHEMAS[dataset]


def described_features(dataset: Dataset) -> dict[str, Described]:
    """info.json's features, with the units and frames that meta/fr3ds.json declares."""
    declared = _declaration(dataset).get("features", {})
    described = {}
    for key, feature in dataset.info.features.items():
        entry = declared[key] if isinstance(declared.get(key), dict) else {}
        units, frame = entry.get("units"), entry.get("frame")
        described[key] = Described(
            feature.dtype,
            feature.shape,
            feature.names,
            tuple(str(unit or "") for unit in units) if isinstance(units, list) else None,
            frame if isinstance(frame, str) else None,
        )
    return described


def robot_of(dataset: Dataset) -> str | None:
    return str(dataset.info.raw.get("robot_type") or "") or None


def stored_schema(dataset: Dataset) -> Schema | None:
    """None if there is none, or if another tool has since changed the features or their names."""
    try:
        schema = msgspec.convert(_declaration(dataset).get("schema"), Schema)
    except msgspec.ValidationError:
        return None
    return schema if _fits(schema, described_features(dataset)) else None


def _fits(schema: Schema, features: Mapping[str, Described]) -> bool:
    if set(schema.timing) != {key for key, feature in features.items() if timing_of(key, feature, None, None)}:
        return False
    grouped = {group.feature for group in schema.groups} | {key for key, f in features.items() if role_of(key, f)}
    for key in grouped:
        columns = sorted(column for group in schema.in_feature(key) for column in group.columns)
        if key not in features or (len(columns),) != features[key].shape or columns != list(range(len(columns))):
            return False
        if key in schema.names and tuple(schema.names[key]) != (features[key].column_names or ()):
            return False
    for group in schema.groups:
        if not group.columns or (group.rotation and group.rotation.width > len(group.columns)):
            return False
        if follower := group.follower:
            if follower.feature not in grouped or len(follower.columns) != len(group.columns):
                return False
            if not all(0 <= column < features[follower.feature].shape[0] for column in follower.columns):
                return False
    return True


def _declaration(dataset: Dataset) -> dict[str, Any]:
    try:
        return dataset.declaration
    except DataError:
        return {}


def _guess(dataset: Dataset) -> Schema:
    features, modality, tasks = described_features(dataset), None, None
    with suppress(DataError):
        modality = read_json(dataset.root, layout.MODALITY)
    references = [key for key, feature in features.items() if may_be_reference(key, feature)]
    if references:
        with suppress(DataError):
            tasks = set(dataset.tasks)
    labelled = segments_of(modality, features)
    keys = [key for key, f in features.items() if (role_of(key, f) or key in labelled) and f.shape[0] <= MAX_COLUMNS]
    stretches = list(_stretches(dataset, [*keys, *references]))
    return guess_schema(features, robot_of(dataset), modality, _joined(stretches, dataset.info.fps, tasks))


def _stretches(dataset: Dataset, keys: Sequence[str]) -> Iterator[dict[str, Array]]:
    """Runs of rows from across the data files. The episode table is not asked, since it may be the damaged part."""
    paths = dataset.data_paths()
    chosen = _spread(paths, SAMPLE_STRETCHES)
    sound = 0
    for tried, path in enumerate([*chosen, *(path for path in paths if path not in chosen)]):
        if tried >= len(chosen) and sound:
            return
        with suppress(DataError), reading(str(path)):
            file = open_parquet(path)
            present = [key for key in (*keys, "episode_index") if key in file.schema_arrow.names]
            groups = _spread(range(file.num_row_groups), SAMPLE_STRETCHES // len(chosen))
            for group in groups:
                rows = SAMPLE_ROWS // (len(chosen) * len(groups))
                for batch in file.iter_batches(rows, [group], present, use_threads=False):
                    sound += 1
                    yield _readable(dataset, batch, present)
                    break


def _readable(dataset: Dataset, batch: pa.RecordBatch, keys: Sequence[str]) -> dict[str, Array]:
    arrays = {}
    for key in keys:
        with suppress(DataError):
            values = to_numpy(pa.chunked_array([batch[key]]), key)
            shape = dataset.info.features[key].shape if key in dataset.info.features else (1,)
            if values.shape[1:] == shape and values.dtype.kind in "biuf" and len(values):
                arrays[key] = values
    return arrays


def _joined(stretches: list[dict[str, Array]], fps: float, tasks: set[int] | None) -> Sample | None:
    fullest = max(stretches, key=len, default={})
    if not fullest:
        return None
    whole = [stretch for stretch in stretches if stretch.keys() == fullest.keys()]
    values = {key: np.concatenate([stretch[key] for stretch in whole]) for key in fullest}
    bounds = np.cumsum([0, *(len(next(iter(stretch.values()))) for stretch in whole)])
    if "episode_index" in values:
        bounds = np.union1d(bounds, np.flatnonzero(np.diff(values["episode_index"][:, 0])) + 1)
    return Sample(fps, values, bounds, tasks)


def _spread(items: Sequence[T], most: int) -> list[T]:
    return [items[round(place)] for place in np.linspace(0, len(items) - 1, min(most, len(items)))]
