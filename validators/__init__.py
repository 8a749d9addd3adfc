"""One module per family of checks. A family has `CHECKS` and `run(scan)`, and a place in this table."""

from fr3ds.validators import action, columns, ee_delta, force, images, motion, scan, stats, structure, tracking, video

FAMILIES = {
    family.__name__.rpartition(".")[2].replace("_", "-"): family
    for family in (scan, structure, columns, stats, video, images, action, tracking, ee_delta, motion, force)
}
CATALOGUE = {check.name: check for family in FAMILIES.values() for check in family.CHECKS}
