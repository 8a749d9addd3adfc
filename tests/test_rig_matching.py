import pytest
from helpers import meta

import fr3ds
from fr3ds.samples.grinding import write_table_episode


def convert_with(pattern, tmp_path, out):
    paths = [write_table_episode(tmp_path / f"run_{number}.csv", 0.5, number) for number in (1, 2, 20)]
    (tmp_path / "rig.toml").write_text(f'[[episodes]]\nmatch = "{pattern}"\nsplit = "test"')
    return fr3ds.convert(paths, out, rig=tmp_path / "rig.toml")


@pytest.mark.parametrize("pattern", ["run_2", "run_2.csv", "RUN_2.CSV", "*_2.csv", "run_2.*"])
def test_a_files_name_matches(pattern, tmp_path, out):
    assert not any("match" in note for note in convert_with(pattern, tmp_path, out).notes)
    assert [origin.get("split") for origin in meta(out, "fr3ds")["episodes"]] == [None, "test", None]


@pytest.mark.parametrize(
    "pattern", ["run2", "run-2", "run_02", "run_2.mat", "logs/run_2.csv", "rnu_2", "runs_2", "run 2*"]
)
def test_a_near_miss_is_an_error(pattern, tmp_path, out):
    with pytest.raises(fr3ds.UsageError, match=r'Write match = "run_2\.csv"'):
        convert_with(pattern, tmp_path, out)


@pytest.mark.parametrize("pattern", ["run_3", "run_200", "tuesday_*", "trial_2"])
def test_an_entry_for_another_day_is_listed(pattern, tmp_path, out):
    assert any(note.endswith(f"fit no episode here: {pattern}") for note in convert_with(pattern, tmp_path, out).notes)


@pytest.mark.parametrize("pattern", ["day_2", "day_2/state.csv", "day_2/*"])
def test_files_of_one_name_are_told_apart_by_their_folders(pattern, tmp_path, out):
    for number in (1, 2, 20):
        write_table_episode(tmp_path / f"logs/day_{number}/state.csv", 0.5, number)
    (tmp_path / "rig.toml").write_text(f'[[episodes]]\nmatch = ["{pattern}", "day_9/state.csv"]\nsplit = "test"')
    fr3ds.convert(tmp_path / "logs", out, rig=tmp_path / "rig.toml")
    assert [origin.get("split") for origin in meta(out, "fr3ds")["episodes"]] == [None, "test", None]
