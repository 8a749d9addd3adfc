"""A user's own files in a dataset's folder, and datasets that are read-only or made of links."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import AGENT, cli, digests, table

import fr3ds
from fr3ds.pipeline import run
from fr3ds.pipeline.workspace import Workspace

OWN_FILES = (
    "README.md",
    "meta/my_labels.json",
    "meta/modality.json",
    "meta/reward_labels.parquet",
    "data/raw.hdf5",
    "videos/phone_clip.mp4",
    f"videos/{AGENT}/chunk-000/file-050.mp4",
    f"videos/{AGENT}/chunk-000/file-best.mp4",
)
# Runs a command, and dies without tidying up just before its nth rename.
KILLED_AT_RENAME = """
import os, sys, fr3ds
rename, left = os.rename, int(sys.argv[1])
def dying(*arguments):
    global left
    left -= 1
    os._exit(9) if left == 0 else rename(*arguments)
os.rename = dying
fr3ds.convert(sys.argv[2], sys.argv[3], append=True)
"""


def strew(root, names=OWN_FILES):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"my {name}")


def intact(root, names=OWN_FILES):
    return all((root / name).read_text() == f"my {name}" for name in names)


def as_plain_user(*arguments):
    """Root may write anywhere, so its child gives that right up."""
    prefix = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    return subprocess.run(
        [*prefix, sys.executable, "-m", "fr3ds", *map(str, arguments)], capture_output=True, text=True
    )


@pytest.mark.parametrize("how", [{"overwrite": True, "video": False}, {"append": True}])
def test_a_users_files_outlive_the_dataset(logs, out, how):
    fr3ds.convert(logs, out, episodes=[0])
    strew(out)
    assert fr3ds.convert(logs, out, **how).episodes == 3
    assert intact(out) and fr3ds.validate(out).ok and sorted(p.name for p in out.parent.iterdir()) == ["logs", "out"]
    assert (out / f"videos/{AGENT}/chunk-000/file-000.mp4").exists() == ("append" in how)


@pytest.mark.parametrize("how", ["append", "overwrite"])
@pytest.mark.parametrize("moment", [(run, "assemble"), (Workspace, "_fill_linked_folders")])
def test_a_file_saved_while_it_works_is_kept(logs, out, monkeypatch, how, moment):
    fr3ds.convert(logs, out, episodes=[0], video=False)
    (out / "notes.txt").write_text("old")
    work = getattr(*moment)

    def and_then_save(*arguments):
        work(*arguments)
        strew(out, ["meta/labels.json", "new/folder/file", "saving"])
        os.utime(out / "saving", (2e9, 2e9))
        (out / "saving").replace(out / "notes.txt")

    monkeypatch.setattr(*moment, and_then_save)
    fr3ds.convert(logs, out, video=False, **{how: True})
    assert intact(out, ["meta/labels.json", "new/folder/file"]) and (out / "notes.txt").read_text() == "my saving"


@pytest.mark.parametrize("name", ["data/chunk-000/labels.parquet", "meta/modality.json"])
def test_a_file_in_the_new_datasets_way_stops_the_overwrite(logs, out, name):
    for _ in range(2):  # its own modality.json is no obstacle
        fr3ds.convert(logs, out, video=False, output_format="v2.1", overwrite=True)
    strew(out, [name])
    before = digests(out)
    with pytest.raises(fr3ds.UsageError, match=f"{name} is not part of the dataset"):
        fr3ds.convert(logs, out, output_format="v2.1", overwrite=True)
    assert digests(out) == before


@pytest.mark.parametrize("linked", [False, True])
def test_after_a_kill_at_any_rename_the_partial_folder_may_be_deleted(logs, tmp_path, linked):
    for nth in range(1, 20):
        out = tmp_path / str(nth) / "out"
        fr3ds.convert(logs, out, episodes=[0], video=False)
        strew(out)
        if linked:
            (out / "data").symlink_to((out / "data").rename(out.parent / "disk"))
        killed = subprocess.run([sys.executable, "-c", KILLED_AT_RENAME, str(nth), logs, out]).returncode
        if not out.exists():
            assert "mv " in cli("validate", out).stderr
        if not linked:  # behind a link, only that folder knows which files went ahead
            shutil.rmtree(Workspace(out).folder, ignore_errors=True)
            if out.exists() and (previous := out.with_name("out.fr3ds-previous")).exists():
                with pytest.raises(fr3ds.UsageError, match="Give it another name"):
                    fr3ds.convert(logs, out, append=True)
                assert fr3ds.validate(previous.rename(out.with_name("kept"))).ok
        assert fr3ds.convert(logs, out, episodes=[1, 2], append=True).episodes == 3
        assert intact(out) and fr3ds.validate(out).ok and not list(out.parent.glob("*fr3ds*"))
        if not killed:
            break
    assert 3 < nth < 19


def test_a_dataset_stranded_in_the_partial_folder_by_the_first_release_comes_back(logs, out):
    fr3ds.convert(logs, out, episodes=[0], video=False)
    Workspace(out).folder.mkdir()
    out.rename(Workspace(out).folder / "replaced")
    assert fr3ds.convert(logs, out, episodes=[1], append=True).episodes == 2


def test_a_read_only_dataset_is_refused_until_its_owner_allows_writing(logs, out):
    fr3ds.convert(logs, out, episodes=[0], video=False)
    subprocess.run(["chmod", "-R", "a-w", out], check=True)
    refused = as_plain_user("convert", logs, "-o", out, "--append")
    assert refused.returncode == 2 and not Workspace(out).folder.exists()
    subprocess.run(refused.stderr.split("`")[1], shell=True, check=True)
    strew(out, ["raw/take.bin"])
    (out / "raw").chmod(0o555)
    assert as_plain_user("convert", logs, "-o", out, "--append").returncode == 0
    assert intact(out, ["raw/take.bin"]) and fr3ds.validate(out).episodes == 3 and not list(out.parent.glob("*fr3ds*"))


def test_appending_to_links_as_the_hubs_cache_makes_them(logs, tmp_path):
    out, blobs = tmp_path / "snapshots/abc", tmp_path / "blobs"
    fr3ds.convert(logs, out, episodes=[0])
    blobs.mkdir()
    for name, digest in digests(out).items():
        (out / name).rename(blobs / digest)
        (out / name).symlink_to(os.path.relpath(blobs / digest, (out / name).parent))
    before = digests(blobs)
    assert fr3ds.convert(logs, out, append=True).added == 2
    assert digests(blobs) == before and fr3ds.validate(out, deep=True).ok


def test_a_linked_folder_stays_a_link_and_gets_the_new_files(logs, tmp_path, out):
    fr3ds.convert(logs, out, episodes=[0])
    for name in ("data", f"videos/{AGENT}"):
        (out / name).symlink_to((out / name).rename(tmp_path / Path(name).name))
    fr3ds.convert(logs, out, append=True)
    fr3ds.convert(logs, tmp_path / "together")
    assert (out / "data").is_symlink() and len(digests(tmp_path / "data")) == len(digests(tmp_path / AGENT)) == 2
    assert table(out) == table(tmp_path / "together") and fr3ds.validate(out).ok
    with pytest.raises(fr3ds.UsageError, match="deletes nothing behind a link"):
        fr3ds.convert(logs, out, overwrite=True)


def test_a_folder_that_another_dataset_owns_is_not_written_to(logs, tmp_path, out):
    fr3ds.convert(logs, tmp_path / "theirs", episodes=[0], video=False)
    shutil.copytree(tmp_path / "theirs/meta", out / "meta")
    (out / "data").symlink_to(tmp_path / "theirs/data")
    with pytest.raises(fr3ds.UsageError, match="another dataset"):
        fr3ds.convert(logs, out, append=True)
