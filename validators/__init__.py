"""One module per family of checks. A family has `CHECKS` and `run(scan)`, and a place in this table."""

from fr3ds.validators import action, columns, ee_delta, scan, structure, video

FAMILIES = (structure, columns, video, action, ee_delta)
CATALOGUE = {check.name: check for family in (scan, *FAMILIES) for check in family.CHECKS}
