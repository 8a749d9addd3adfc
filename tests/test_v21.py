import json

import av
import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import AGENT, images, meta, table

import fr3ds
from fr3ds.samples.images import read_card


def test_v21_holds_the_same_and_converts_back(converted, tmp_path, out):
    fr3ds.convert(converted, out, output_format="2.1", files_per_chunk=2)
    with av.open(str(out / f"videos/chunk-001/{AGENT}/episode_000002.mp4")) as video:
        frames = list(video.decode(video=0))
    assert [read_card(f.to_ndarray(format="rgb24")) for f in frames] == list(range(75)) and frames[0].time == 0
    assert b'"List"' not in pq.read_schema(out / "data/chunk-000/episode_000001.parquet").metadata[b"huggingface"]
    assert json.loads((out / "meta/episodes.jsonl").read_text().splitlines()[1])["length"] == 48
    slices = {name: (part["start"], part["end"]) for name, part in meta(out, "modality")["action"].items()}
    assert slices == {"single_arm": (0, 7), "gripper": (7, 8)} and fr3ds.validate(out).findings == []
    fr3ds.convert(out, tmp_path / "back")
    assert table(tmp_path / "back") == table(converted)
    np.testing.assert_array_equal(images(tmp_path / "back", AGENT, 1), images(converted, AGENT, 1))


@pytest.mark.lerobot
def test_lerobots_own_upgrade_accepts_it(logs, out):
    from lerobot.datasets import LeRobotDataset
    from lerobot.scripts.convert_dataset_v21_to_v30 import convert_dataset

    fr3ds.convert(logs, out, output_format="v2.1")
    convert_dataset("local/test", root=out, push_to_hub=False)
    frame = LeRobotDataset("local/test", root=out)[70]
    assert read_card(frame[AGENT].permute(1, 2, 0).numpy() * 255) == frame["frame_index"] == 9
    assert fr3ds.validate(out).ok
