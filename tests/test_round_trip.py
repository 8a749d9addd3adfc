"""What the writer is given, the reader finds again."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import meta

from fr3ds.dataset import files_v3, layout
from fr3ds.dataset.read import Dataset, undeclared_types
from fr3ds.dataset.salvage import salvage
from fr3ds.dataset.splits import Splits
from fr3ds.dataset.write import Earlier, Extras, FinishedEpisode, unwritable_fields, write_dataset
from fr3ds.schema.groups import Group, Kind, Role

CALL = {"type": "function", "function": {"name": "say", "arguments": {"text": "hi"}}}
PLAN = {"role": "assistant", "content": "go", "style": "plan", "timestamp": 0.5, "camera": None, "tool_calls": None}
EVENT = {"role": "assistant", "content": None, "style": None, "camera": None, "tool_calls": [json.dumps(CALL)]}
OPAQUE = {
    "language_persistent": ("language", [[PLAN], [PLAN], [PLAN]]),
    "language_events": ("language", [[], [EVENT], []]),
    "note": ("string", ["a", None, "c"]),
    "blob": ("binary", [b"\0\xff", b"", None]),
}
FIELDS = [
    {"success": True, "mixed": 1, "data": {"a": [1.5], "b": {}}},
    {},
    {"success": False, "mixed": "one", "score": 0.25},
    {"place": {"x": 1, "y": 2}},
]
SPLITS = [(), ("val",), ("train",), ("val", "test")]
FEATURES = {
    "observation.state": {"dtype": "float32", "shape": [4], "names": None, "sensor": "encoder"},
    "annotation.validity": {"dtype": "int32", "shape": [1]},
    **{key: {"dtype": dtype, "shape": [1], "names": None} for key, (dtype, _) in OPAQUE.items()},
}


def as_cells(values):
    return np.fromiter(values, object, len(values))[:, None]


def episode(number, **more):
    columns = {key: as_cells(values) for key, (_, values) in OPAQUE.items()}
    columns |= {"observation.state": np.full((3, 4), number, "f4"), "annotation.validity": as_cells(["valid"] * 3)}
    return FinishedEpisode(columns | more, [("pick", 3)], {}, {}, SPLITS[number], FIELDS[number], ("valid",))


def write(root, version="v3.0", **extras):
    extras = Extras(("unused", "valid"), ("annotation.validity",), {"lab": "x", "fps": 1}, FIELDS, **extras)
    write_dataset(root, map(episode, range(4)), FEATURES, 10, None, layout.FileSizes(), version, extras=extras)
    return Dataset(root)


@pytest.mark.parametrize("version", ["v3.0", "v2.1"])
def test_everything_comes_back(out, version, monkeypatch):
    monkeypatch.setattr(files_v3, "EPISODES_PER_FILE", 2)
    dataset = write(out, version)
    for entries in (dataset.entries, salvage(dataset).entries):
        assert [entry.fields for entry in entries] == FIELDS
        assert [set(entry.splits) for entry in entries] == [{"train"}, {"val"}, {"train"}, {"val", "test"}]
    assert dataset.tasks == {0: "unused", 1: "valid", 2: "pick"} and dataset.entries[0].tasks == ("pick", "valid")
    arrays = dataset.arrays(dataset.entries[3], list(FEATURES))
    assert {key: arrays[key][:, 0].tolist() for key in OPAQUE} == {key: values for key, (_, values) in OPAQUE.items()}
    assert arrays["annotation.validity"].tolist() == [[1]] * 3 and arrays["annotation.validity"].dtype == "int32"
    info = meta(out, "info")
    assert info["splits"] == {"train": "0:1,2:3", "val": "1:2,3:4", "test": "3:4"}
    assert (info["lab"], info["fps"]) == ("x", 10) and FEATURES.items() <= info["features"].items()
    assert set(info) - layout.OWN_INFO_KEYS == {"lab"} and not OPAQUE.keys() & meta(out, "stats").keys()
    assert len({pq.read_schema(path).to_string() for path in out.glob("meta/episodes/*/*")}) <= 1


@pytest.mark.lerobot
def test_lerobot_loads_it(out, monkeypatch):
    from lerobot.datasets import LeRobotDataset

    monkeypatch.setattr(files_v3, "EPISODES_PER_FILE", 2)
    monkeypatch.delitem(FEATURES, "blob")  # lerobot cannot make a tensor of bytes
    write(out)
    dataset = LeRobotDataset("local/test", root=out)
    assert dataset.meta.episodes["success"] == [True, None, False, None] and dataset.meta.info.splits["test"] == "3:4"
    frame = dataset[1]
    assert frame["task"] == "pick" and frame["language_persistent"][0]["content"] == "go"
    assert frame["language_events"][0]["tool_calls"] == [CALL]


def test_a_type_that_the_entry_does_not_tell(out):
    features, kind = FEATURES | {"box": {"dtype": "dict", "shape": [1]}}, pa.struct([("w", pa.int16())])
    episodes = [episode(0, box=as_cells([{"w": 1}, None, {"w": 3}]))]
    extras = Extras(references=("annotation.validity",), arrow_types={"box": kind})
    write_dataset(out, episodes, features, 10, None, layout.FileSizes(), extras=extras)
    dataset = Dataset(out)
    assert undeclared_types(dataset.info, dataset.entries[0]) == {"box": kind}
    assert dataset.arrays(dataset.entries[0], ["box"])["box"][:, 0].tolist() == [{"w": 1}, None, {"w": 3}]


def test_an_append_keeps_splits_and_names_the_fields_that_do_not_fit(out, tmp_path):
    first = write(out)
    new = [{"success": "maybe", "mixed": [1], "score": 2, "operator": "kim"}]
    assert unwritable_fields(out, new) == ["success", "operator"]
    added = FinishedEpisode(episode(0).columns, [("place", 3)], {}, {}, fields=new[0])
    earlier, more = Earlier(out, first.info.raw, tuple(first.tasks.values())), tmp_path / "more"
    extras = Extras(references=("annotation.validity",), field_examples=new)
    write_dataset(more, [added], FEATURES, 10, None, layout.FileSizes(), earlier=earlier, extras=extras)
    assert meta(more, "info")["splits"] == {"train": "0:1,2:3,4:5", "val": "1:2,3:4", "test": "3:4"}
    assert Dataset(more).entries[0].fields == {"mixed": [1], "score": 2}


def test_splits_as_people_write_them():
    splits = Splits({"train": "0:2, 6:100", "val": [2, "3:5"], "test": "8:", "odd": "20%", "none": None})
    assert [splits.of(n) for n in (0, 2, 4, 5, 9)] == [("train",), ("val",), ("val",), (), ("train", "test")]


def test_modality_comes_from_the_groups_or_the_source(out, tmp_path):
    groups = [
        Group("observation.state", "arm", Kind.JOINTS, Role.STATE, (3, 0, 2)),
        Group("observation.state", "hand", Kind.GRIPPER, Role.STATE, (1,)),
    ]
    write(out, "v2.1", groups=groups)
    slices = {name: (part["start"], part["end"]) for name, part in meta(out, "modality")["state"].items()}
    assert slices == {"single_arm": (0, 1), "single_arm_2": (2, 4), "gripper": (1, 2)}
    assert meta(out, "modality")["annotation"]["validity"] == {"original_key": "annotation.validity"}
    kept = {"state": {"leg": {"start": 0, "end": 4}}, "annotation": {"validity": {}}, "robot": "x"}
    write(tmp_path / "own", modality=kept | {"video": {"top": {"original_key": "observation.images.top"}}})
    assert meta(tmp_path / "own", "modality") == kept | {"video": {}}
