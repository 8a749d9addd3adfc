"""One module per family of checks. A family has `CHECKS` and `run(scan)`, and a line in this list."""

from importlib import import_module

_NAMES = (
    "scan",
    "structure",
    "columns",
    "annotations",
    "stats",
    "video",
    "images",
    "action",
    "tracking",
    "ee-delta",
    "motion",
    "force",
)
FAMILIES = {name: import_module(f"{__name__}.{name.replace('-', '_')}") for name in _NAMES}
CATALOGUE = {check.name: check for family in FAMILIES.values() for check in family.CHECKS}
