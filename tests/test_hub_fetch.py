import itertools
import shutil
import time

import pytest
from helpers import cli, digests
from huggingface_hub import constants
from loopback_hub import Repo

import fr3ds
from fr3ds.hub.fetch import open_dataset

REPO = "lab/pick"


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    sleep = time.sleep
    monkeypatch.setattr(time, "sleep", lambda seconds: sleep(min(seconds, 0.001)))


def publish(hub, dataset, card, tag="v3.0"):
    """The card tells the versions apart."""
    repo = hub.repos.setdefault(REPO, Repo(private=False))
    commit = repo.commit({name: (dataset / name).read_bytes() for name in digests(dataset)} | {"README.md": card})
    if tag:
        repo.tags[tag] = commit


def fetched_card(video=True):
    return (open_dataset(REPO, video).root / "README.md").read_bytes()


@pytest.mark.parametrize("fault", [503, 401, "drop"])
def test_a_fault_does_not_fall_back_on_an_old_copy(hub, converted, out, fault):
    publish(hub, converted, b"old")
    assert fetched_card() == b"old"
    publish(hub, converted, b"new")
    hub.interfere = lambda method, path: fault
    with pytest.raises(fr3ds.UsageError, match="HF_HUB_OFFLINE=1"):
        fr3ds.convert(REPO, out)
    assert not out.exists()


def test_a_hub_that_is_gone_is_an_error_until_the_user_goes_offline(hub, converted, out, monkeypatch):
    publish(hub, converted, b"old")
    fetched_card()
    hub.shutdown()
    hub.server_close()
    with pytest.raises(fr3ds.UsageError, match="HF_HUB_OFFLINE=1"):
        fr3ds.convert(REPO, out)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    cli("convert", REPO, "-o", out, check=True)


@pytest.mark.parametrize("fault", [503, 401])
@pytest.mark.parametrize("cached", ["an old version", "no videos"])
def test_a_fault_from_any_request_on_gives_the_whole_commit_or_an_error(hub, converted, cached, fault):
    for healthy in itertools.count():
        hub.interfere = lambda method, path: None
        shutil.rmtree(constants.HF_HUB_CACHE, ignore_errors=True)
        publish(hub, converted, b"old" if cached == "an old version" else b"new")
        repo_cache = open_dataset(REPO, video=cached != "no videos").root.parents[1]
        shutil.rmtree(repo_cache / "trees", ignore_errors=True)  # older clients keep no list of a commit's files
        if cached == "an old version":
            publish(hub, converted, b"new")
        last = len(hub.requests) + healthy
        hub.interfere = lambda method, path, last=last: fault if len(hub.requests) > last else None
        try:
            root = open_dataset(REPO, video=True).root
        except fr3ds.UsageError:
            assert healthy < 50
            continue
        assert (root / "README.md").read_bytes() == b"new" and digests(converted).items() <= digests(root).items()
        break


def test_a_passing_fault_is_waited_out(hub, converted):
    publish(hub, converted, b"old")
    fetched_card()
    publish(hub, converted, b"new")
    faults = [503, 503]
    hub.interfere = lambda method, path: faults.pop() if faults else None
    assert fetched_card() == b"new"


@pytest.mark.parametrize("tag", ["v3.0", "v2.1", None])
def test_offline_uses_the_latest_download_and_asks_nothing(hub, converted, monkeypatch, tag):
    for card in (b"old", b"new"):
        publish(hub, converted, card, tag)
        assert fetched_card(video=False) == card
    hub.requests.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert fetched_card(video=False) == b"new"
    for repo in (REPO, "lab/absent"):
        with pytest.raises(fr3ds.UsageError, match="no whole copy"):
            open_dataset(repo, video=True)
    assert not hub.requests
