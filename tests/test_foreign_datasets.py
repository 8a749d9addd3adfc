"""Datasets that other tools wrote in their own way, with all of their frames there."""

import json
import shutil

import numpy as np
import pytest
from defects import FPS, INFO, LENGTHS, TO, _rewrite_video, picture, sound_episodes, write_with_fr3ds
from helpers import AGENT, DATA, EPISODES, edit_json, edit_parquet, images

import fr3ds


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write_with_fr3ds(tmp_path_factory.mktemp("sound") / "dataset", sound_episodes())


@pytest.fixture
def root(original, tmp_path):
    return shutil.copytree(original, tmp_path / "dataset")


def fired(root):
    return {finding.check: finding for finding in fr3ds.validate(root).findings}


def assert_converts_whole(root, out, same_as=None):
    assert fr3ds.convert(root, out).frames == sum(LENGTHS) and fired(out) == {}
    for episode, length in enumerate(LENGTHS):
        expected = images(same_as, AGENT, episode) if same_as else [picture(tick) for tick in range(length)]
        errors = np.abs(np.array(images(out, AGENT, episode), int) - expected)
        assert errors.mean(axis=(1, 2, 3)).max() < 3


@pytest.mark.parametrize(
    ("encoder", "alias"), [("mpeg4", "mp4v"), ("libx264", "avc1"), ("libx264", "libx264"), ("libx264", "H264_NVENC")]
)
def test_a_codec_by_another_name(root, out, encoder, alias):
    _rewrite_video(root, codec=encoder)
    with edit_json(root / INFO) as info:
        info["features"][AGENT]["info"]["video.codec"] = alias
    assert fired(root) == {}
    assert_converts_whole(root, out, same_as=root)


def test_a_window_that_ends_at_the_last_frames_time(root, out):
    _rewrite_video(root, [tick for length in (*LENGTHS, 5) for tick in range(length)])  # so no other repair fits
    with edit_parquet(root / EPISODES) as rows:
        rows[TO] = [time - 1 / FPS for time in rows[TO]]
    assert {check: f.episodes for check, f in fired(root).items()} == {"video-window-end": [0, 1, 2, 3]}
    assert_converts_whole(root, out)


def test_v21_templates_with_the_placeholders_of_v3(original, tmp_path, out):
    root = fr3ds.convert(original, tmp_path / "v2", output_format="v2.1", files_per_chunk=3).output
    with edit_json(root / INFO) as info:
        for key in ("video_path", "data_path"):
            info[key] = info[key].replace("episode_chunk", "chunk_index")
    assert list(fired(root)) == ["path-template"] and fr3ds.validate(root).ok
    assert_converts_whole(root, out)


def test_a_v3_template_with_the_placeholder_of_v21(root, out):
    with edit_json(root / INFO) as info:
        info["video_path"] = info["video_path"].replace("chunk_index", "episode_chunk")
    assert list(fired(root)) == ["info-invalid"] and "lerobot" in fired(root)["info-invalid"].message
    assert_converts_whole(root, out)


def test_no_frame_index(cases, out):
    result = fr3ds.validate(cases / "groot-no-frame-index")
    assert [finding.check for finding in result.findings] == ["index-absent"]
    assert (result.frames, result.action.convention) == (120, "command")
    assert fr3ds.convert(cases / "groot-no-frame-index", out).frames == 120 and fired(out) == {}


def test_v21_with_overall_statistics_only(cases, out):
    shutil.copytree(cases / "groot-stats-json-only", out, copy_function=shutil.copyfile)
    assert list(fired(out)) == ["stats-by-episode"] and "openpi" in fired(out)["stats-by-episode"].message
    stats = json.loads((out / "meta/stats.json").read_text())
    stats["action"]["mean"][0] += 5
    (out / "meta/stats.json").write_text(json.dumps(stats))
    assert "stats-wrong" in fired(out)


@pytest.mark.parametrize("lost", ["timestamp", "frame_index", "index", "task_index", "observation.wrench"])
def test_a_missing_column_blinds_no_other_check(tmp_path, lost):
    episodes = sound_episodes()
    episodes[2][AGENT][:] = 0
    episodes[0]["observation.state"][40, 1] += 0.6
    root = write_with_fr3ds(tmp_path / "dataset", episodes)
    with edit_parquet(root / DATA) as rows:
        del rows[lost]
    assert {"schema", "camera-black", "jump"} <= fired(root).keys() and fr3ds.validate(root).frames == sum(LENGTHS)


def test_a_file_of_one_episode_needs_no_episode_index(original, tmp_path):
    root = fr3ds.convert(original, tmp_path / "v2", output_format="v2.1").output
    with edit_parquet(root / "data/chunk-000/episode_000002.parquet") as rows:
        del rows["episode_index"]
    assert list(fired(root)) == ["schema"] and fr3ds.validate(root).action.by_episode == ["command"] * 4


def test_a_ragged_statistic_that_training_never_uses(root):
    with edit_json(root / "meta/stats.json") as stats:
        stats["action"]["q50"][2] = [0]
    assert "q50" in fired(root)["stats-missing"].message
