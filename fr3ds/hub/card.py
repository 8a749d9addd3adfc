"""The dataset card. fr3ds owns the text between two markers, and keeps everything else."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from fr3ds.dataset import layout
from fr3ds.dataset.ownership import lies_inside
from fr3ds.dataset.read import Dataset
from fr3ds.errors import reading
from fr3ds.wording import ACTION_MEANINGS, count

CARD = "README.md"
START, END = "<!-- fr3ds: generated text, replaced at each push -->", "<!-- fr3ds: end of generated text -->"
SHOWN_TASKS = 20
_BLOCK = re.compile(f"{re.escape(START)}.*{re.escape(END)}", re.DOTALL)


def read_card(path: Path) -> tuple[dict[str, Any], str]:
    """The front matter and the text below it; nothing, if there is no such file."""
    text = path.read_text("utf-8-sig", errors="replace") if path.is_file() else ""
    match = re.match(r"\s*---\n(.*?\n)??---[ \t]*(\n|$)", text, re.DOTALL)
    with reading(f"the metadata at the top of {path.name}"):
        return (dict(yaml.safe_load(match[1] or "") or {}), text[match.end() :]) if match else ({}, text)


def write_card(
    dataset: Dataset, action: str | None, findings: Mapping[str, str], licence: str | None, remote: Path | None
) -> bytes:
    """`findings` has the severity of each check that fired. Text in the dataset's own card is shown too."""
    front, body = read_card(remote) if remote else ({}, "")
    own = dataset.root / CARD
    own_front, own_body = read_card(own) if lies_inside(own, dataset.root) else ({}, "")
    front = (
        {"task_categories": ["robotics"], "configs": [{"config_name": "default", "data_files": "data/*/*.parquet"}]}
        | front
        | own_front
    )
    tags: Any = front.get("tags") or []
    front["tags"] = list(dict.fromkeys(["LeRobot", "fr3ds", *([tags] if isinstance(tags, str) else tags)]))
    if licences := _licences(dataset, licence, front.get("license")):
        front["license"] = licences if len(licences) > 1 else licences[0]
    own_text = _BLOCK.sub("", own_body).replace(START, "").replace(END, "").strip()
    own_text = "" if own_text in _BLOCK.sub("", body) else own_text
    block = "\n\n".join(filter(None, [START, own_text, *_sections(dataset, action, findings, licences), END]))
    body = _BLOCK.sub(lambda _: block, body) if _BLOCK.search(body) else f"{body.rstrip()}\n\n{block}\n"
    return f"---\n{yaml.safe_dump(front, allow_unicode=True)}---\n{body}".encode(errors="replace")


def _stated_licences(dataset: Dataset) -> Counter[str | None]:
    """How many episodes came under each licence."""
    origins = dataset.origins()
    return Counter(origin.get("licence") or dataset.declaration.get("licence") for origin in origins)


def _licences(dataset: Dataset, chosen: str | None, on_card: Any) -> list[str]:
    """Episodes that state no licence are under the chosen one, or else the card's. That hides no other episode's."""
    stated = _stated_licences(dataset)
    if len(stated) == 1 and chosen:
        return [chosen]
    earlier = [on_card] if isinstance(on_card, str) else list(on_card or ())
    common = dataset.declaration.get("licence")
    own = [common] if common else sorted(filter(None, stated))
    return list(dict.fromkeys([*own, *([chosen] if chosen else earlier if None in stated else [])]))


def _plain(value: object) -> str:
    """Text that Markdown and HTML leave alone."""
    return re.sub(r"[\\`*_\[\]<>|&#!~$]", lambda match: f"&#{ord(match[0])};", " ".join(str(value).split()))


def _sections(dataset: Dataset, action: str | None, findings: Mapping[str, str], licences: list[str]) -> list[str]:
    info, declaration = dataset.info, dataset.declaration
    robot = f" of the robot {_plain(info.raw['robot_type'])}" if info.raw.get("robot_type") else ""
    totals = (count(info.raw[f"total_{noun}s"], noun) for noun in ("episode", "frame"))
    tasks = list(dataset.tasks.values())
    more = [f"- and {len(tasks) - SHOWN_TASKS:,} more"] if len(tasks) > SHOWN_TASKS else []
    rows = ["| Feature | Type | Shape | Columns | Units |", "|---|---|---|---|---|"]
    for key, feature in info.features.items():
        if key not in layout.INDEX_COLUMNS:
            units = dict.fromkeys(declaration.get("features", {}).get(key, {}).get("units") or ())
            cells = (key, feature.info.get("video.codec", feature.dtype), "x".join(map(str, feature.shape)))
            rows.append(
                "| " + " | ".join(map(_plain, (*cells, ", ".join(feature.names or ()), "; ".join(units)))) + " |"
            )
    meaning = f"`{action}`: {ACTION_MEANINGS.get(action, 'see the data')}." if action else "There is none."
    checks = [f"- {severity}: `{check}`" for check, severity in findings.items()]
    return [
        f"A [LeRobot](https://github.com/huggingface/lerobot) {info.version} dataset{robot}: "
        f"{' and '.join(totals)} at {info.fps:g} fps.",
        "## Tasks\n\n" + "\n".join([*(f"- {_plain(task)}" for task in tasks[:SHOWN_TASKS]), *more]),
        "## Features\n\n" + "\n".join(rows),
        f"## Action\n\n{meaning}",
        "## Validation\n\n`fr3ds validate` found no error.",
        "\n".join(checks),
        "## Source and licence",
        *map(_plain, str(declaration.get("credit", "")).splitlines()),
        f"Licence: {_plain(' and '.join(map(str, licences)))}." if licences else "No licence is stated.",
        *(
            f"{count(episodes, 'episode')} came under {_plain(name)}."
            for name, episodes in _stated_licences(dataset).items()
            if name and [name] != licences
        ),
    ]
