import itertools
import shutil
import subprocess
import sys
import time

import pytest
import yaml
from helpers import AGENT, cli, edit_json, table
from loopback_hub import READ_TOKEN, WRITE_TOKEN

import fr3ds
from fr3ds.hub import publish

REPO = "lab/pick"


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    sleep = time.sleep
    monkeypatch.setattr(time, "sleep", lambda seconds: sleep(min(seconds, 0.001)))


@pytest.fixture
def versions(converted, tmp_path):
    """A dataset, and one with an episode more whose files all differ."""
    fr3ds.convert(converted, tmp_path / "old", episodes=[0, 1], data_file_mb=0.001)
    return tmp_path / "old", shutil.copytree(converted, tmp_path / "new")


def content(root):
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def tagged(hub):
    return {name: data for name, data in hub.repos[REPO].files("v3.0").items() if "/" in name}


def card(hub):
    _, front, body = hub.repos[REPO].files()["README.md"].decode().split("---\n", 2)
    return yaml.safe_load(front), body


def test_a_push_uploads_only_dataset_files_and_only_what_changed(hub, versions, monkeypatch):
    old, new = versions
    expected = content(old)
    for stray in (".env", "meta/notes.json", f"videos/{AGENT}/chunk-000/take2.mp4"):
        (old / stray).write_text("secret")
    assert fr3ds.push(old, REPO, dry_run=True).uploaded and not hub.repos
    assert fr3ds.push(old, REPO).private and tagged(hub) == expected
    assert not any(b"secret" in data for data in hub.repos[REPO].files().values())
    commits = len(hub.repos[REPO].commits)
    assert fr3ds.push(old, REPO).uploaded == [] and len(hub.repos[REPO].commits) == commits
    monkeypatch.setattr(publish, "FILES_PER_COMMIT", 3)
    assert fr3ds.push(new, REPO).deleted == ["data/chunk-000/file-001.parquet"]
    assert tagged(hub) == content(new) and max(hub.commit_sizes[1:]) == 3
    assert not fr3ds.push(new, "lab/open", public=True).private


@pytest.mark.parametrize("fault", ["drop", "drop answer", 429, 500, "commit", "outage"])
def test_trouble_at_any_step_never_leaves_the_tag_on_a_mix(hub, versions, monkeypatch, fault):
    old, new = versions
    whole = [content(old), content(new)]
    monkeypatch.setattr(publish, "FILES_PER_COMMIT", 5)
    fr3ds.push(old, REPO)
    repo = hub.repos[REPO]
    start, blobs, mixes = repo.main, dict(hub.blobs), []
    for step in itertools.count():
        repo.main, repo.tags, hub.blobs, hub.requests = start, {"v3.0": start}, dict(blobs), []

        def interfere(method, path, step=step):
            mixes.extend([step] * ("v3.0" in repo.tags and tagged(hub) not in whole))
            if fault == "commit" and len(hub.requests) == step + 1:
                repo.commit(repo.files() | {"meta/info.json": b"{}"})
            elif len(hub.requests) == step + 1 or (fault == "outage" and len(hub.requests) > step):
                return 503 if fault == "outage" else fault
            return None

        hub.interfere = interfere
        try:
            fr3ds.push(new, REPO)
        except fr3ds.UsageError as error:
            assert fault in ("commit", "outage") and "same command" in str(error)
            hub.interfere = lambda method, path: None
            assert "v3.0" not in repo.tags or tagged(hub) in whole
            fr3ds.push(new, REPO)
        assert tagged(hub) == whole[1] and not mixes
        if len(hub.requests) <= step:
            break
    assert step > 15


@pytest.mark.parametrize("declared", [True, False])
def test_a_colleagues_episodes_are_not_overwritten(hub, converted, tmp_path, out, declared):
    fr3ds.convert(converted, tmp_path / "theirs", episodes=[0, 2])
    fr3ds.convert(converted, out, episodes=[0, 1])
    if not declared:
        (tmp_path / "theirs/meta/fr3ds.json").unlink()
    fr3ds.push(tmp_path / "theirs", REPO)
    with pytest.raises(fr3ds.UsageError, match=r"holds 1 episode that .* lacks \(number 1 there\)"):
        fr3ds.push(out, REPO)
    assert fr3ds.convert(REPO, out, append=True, push=REPO).added == 1 and tagged(hub) == content(out)
    assert fr3ds.push(tmp_path / "theirs", REPO, replace=True).deleted


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"action": "achieved"}, "replace the leader's"),
        ({"video": False}, "remove observation"),
        ({"output_format": "v2.1"}, "own repo"),
    ],
)
def test_a_poorer_copy_does_not_replace_the_published_one(hub, converted, out, options, message):
    fr3ds.push(converted, REPO)
    with pytest.raises(fr3ds.UsageError, match=message):
        fr3ds.convert(converted, out, push=REPO, **options)
    assert tagged(hub) == content(converted)


def test_errors_and_tokens(hub, versions, monkeypatch):
    old, new = versions
    with edit_json(new / "meta/info.json") as info:
        info["total_frames"] += 1
    with pytest.raises(fr3ds.DataError, match="totals"):
        fr3ds.push(new, REPO)
    assert not hub.requests
    for token, message in ((READ_TOKEN, "read-only"), ("hf_wrong", "not valid"), ("", "no Hugging Face token")):
        monkeypatch.setenv("HF_TOKEN", token)
        done = cli("push", old, REPO)
        assert done.returncode == 2 and message in done.stderr and "hf_" not in done.stderr + done.stdout


def test_the_card_keeps_the_users_text_and_guesses_no_licence(hub, logs, out):
    fr3ds.convert(logs, out, video=False, task="<img src=x> [a](b) | -->", push=REPO)
    front, body = card(hub)
    assert "LeRobot" in front["tags"] and "license" not in front and "<img" not in body and "[a]" not in body
    assert "the leader's command" in body and "rad" in body
    repo = hub.repos[REPO]
    edited = repo.files()["README.md"].replace(b"---\n", b"---\nlicense: mit\n", 1) + b"\nWritten on the Hub.\n"
    repo.commit(repo.files() | {"README.md": edited})
    (out / "README.md").write_text("Written at home.")
    fr3ds.push(out, REPO)
    front, body = card(hub)
    assert front["license"] == "mit" and body.count("Written on the Hub.") == body.count("Written at home.") == 1
    assert fr3ds.push(out, REPO).uploaded == []


def test_commands_read_the_tag_and_only_what_they_need(hub, converted, out):
    fr3ds.push(converted, REPO, licence="mit")
    hub.repos[REPO].commit({"meta/info.json": b"broken"})
    assert fr3ds.simulate_chunks(REPO).dataset == REPO
    assert not [path for _, path in hub.requests if path.endswith(".mp4")]
    assert fr3ds.validate(REPO).ok and fr3ds.convert(f"hf:{REPO}", out).episodes == 3
    assert table(out) == table(converted) and '"licence": "mit"' in (out / "meta/fr3ds.json").read_text()
    with pytest.raises(fr3ds.UsageError, match=r"no folder lab/absent.*no dataset"):
        fr3ds.validate("lab/absent")


@pytest.mark.lerobot
def test_lerobot_loads_it_by_repo_id(hub, converted):
    assert WRITE_TOKEN not in cli("push", converted, REPO, check=True).stdout
    script = (
        f"from lerobot.datasets import LeRobotDataset as D; d = D('{REPO}'); print(len(d), d[100]['{AGENT}'].shape[1])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["184", "96"]
