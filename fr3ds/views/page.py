"""Fill in the report's template. Everything is escaped, so a dataset's text stays text."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from fr3ds import __version__
from fr3ds.wording import count, ranges

_MARK = b'<meta name="generator" content="fr3ds'


def is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return _MARK in file.read(400)


def render(**content: object) -> str:
    environment = Environment(loader=PackageLoader("fr3ds.views", "."), autoescape=True, undefined=StrictUndefined)
    environment.filters |= {"ranges": ranges, "counted": count}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template("report.html").render(version=__version__, **content)
