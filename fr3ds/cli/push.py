"""The options and output of `fr3ds push`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import fr3ds
from fr3ds.cli.options import Json, Public, option
from fr3ds.cli.output import MOST_LINES, list_left_out, run_command, say
from fr3ds.wording import count

if TYPE_CHECKING:
    from fr3ds.hub.publish import Push


def push(
    dataset: Annotated[Path, Argument(help="A LeRobot dataset.")],
    repo_id: Annotated[str, Argument(help="owner/name on the Hugging Face Hub.")],
    public: Public = False,
    replace: Annotated[
        bool, Option("--replace", help="Go on even if the Hub's copy of the dataset becomes poorer.")
    ] = False,
    licence: Annotated[str | None, option("For the card, as the Hub spells it: apache-2.0.", "ID")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List the changes.")] = False,
    as_json: Json = False,
) -> None:
    """Validate a dataset and publish it on the Hub.

    Only what changed is uploaded. After an interruption, the same command finishes the push.

    Example: fr3ds push dataset my-lab/pick-and-place
    """
    given = dict(locals())
    del given["as_json"]
    run_command(lambda: fr3ds.push(**given, progress=True), show, as_json, "Run the same command to finish.")


def show(result: "Push") -> None:
    uploads = f"{count(len(result.uploaded), 'file')} ({result.uploaded_bytes / 1e6:,.1f} MB)"
    verbs = ("Would upload", "delete") if result.dry_run else ("Uploaded", "deleted")
    say(f"{verbs[0]} {uploads} and {verbs[1]} {len(result.deleted):,}", bold=True)
    lines = [f"  + {name}" for name in result.uploaded] + [f"  - {name}" for name in result.deleted]
    for line in lines if result.dry_run else lines[:MOST_LINES]:
        say(line)
    list_left_out("Left out", result.left_out)
    if result.commit:
        say(f"The tag {result.tag} points at {result.commit[:10]}")
    say(f"{result.url} ({'private' if result.private else 'public'})", bold=True)
