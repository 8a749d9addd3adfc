"""Units as people write them in headers, and their factors to SI."""

import math
import re

from fr3ds.signals.clock import DAY_S, TIME_UNITS

_DEGREE = math.pi / 180
_POUND = 4.4482216152605  # N
_GRAVITY = 9.80665  # m/s^2
# By SI unit. Spellings are lower case, without spaces, dots or signs of multiplication.
_FACTORS = {
    "s": TIME_UNITS
    | {"sec": 1, "secs": 1, "second": 1, "seconds": 1, "msec": 1e-3, "millis": 1e-3, "milliseconds": 1e-3}
    | {
        "µs": 1e-6,
        "μs": 1e-6,
        "usec": 1e-6,
        "micros": 1e-6,
        "nsec": 1e-9,
        "nanoseconds": 1e-9,
        "min": 60,
        "days": DAY_S,
    },
    "rad": {"rad": 1, "radian": 1, "radians": 1, "mrad": 1e-3, "rev": 2 * math.pi}
    | dict.fromkeys(("deg", "degree", "degrees", "°", "º"), _DEGREE),
    "rad/s": {"rad/s": 1, "rad/sec": 1, "rpm": math.pi / 30} | dict.fromkeys(("deg/s", "deg/sec", "°/s"), _DEGREE),
    "m": {"m": 1, "cm": 1e-2, "mm": 1e-3, "in": 0.0254},
    "m/s": {"m/s": 1, "mm/s": 1e-3},
    "N": {"n": 1, "newton": 1, "kn": 1e3, "mn": 1e-3, "dan": 10, "kgf": _GRAVITY, "lbf": _POUND, "lb": _POUND},
    "N m": {"nm": 1, "nmm": 1e-3, "mnm": 1e-3, "ncm": 1e-2, "knm": 1e3, "kgfm": _GRAVITY, "kgfcm": _GRAVITY / 100}
    | dict.fromkeys(("lbfin", "inlbf", "lbin", "inlb"), _POUND * 0.0254)
    | dict.fromkeys(("lbfft", "ftlbf", "lbft", "ftlb"), _POUND * 0.3048),
    "Pa": {"pa": 1, "kpa": 1e3, "mpa": 1e6, "bar": 1e5, "psi": 6894.757293168},
    "A": {"a": 1, "ma": 1e-3},
}
_UNITS = {spelling: (si, float(factor)) for si, factors in _FACTORS.items() for spelling, factor in factors.items()}


def to_si(unit: str) -> tuple[str, float] | None:
    """The SI unit and the factor to it, or None for a unit that is not known."""
    return _UNITS.get(re.sub(r"[\s.*·⋅_-]", "", unit).lower())


def split_unit(header: str) -> tuple[str, str | None]:
    """'Fx [kN]', 'Fx (kN)', 'Fx / kN' and 'Fx_kN' all give ('Fx', 'kN'). 'q[0]' has an index, not a unit."""
    if match := re.fullmatch(r"(.+?)[\s_]*[\[(]\s*([^\d\s\[\]()][^\[\]()]*?)\s*[\])]", header.strip()):
        return match[1], None if match[2] == "-" else match[2]
    if (match := re.fullmatch(r"(.+?)(?:\s*/\s*|\s+in\s+|[\s_]+)(\D+)", header.strip())) and to_si(match[2]):
        return match[1], match[2]
    if (match := re.fullmatch(r"(.+)[\s_]([^\W\d_]+)", header.strip())) and to_si(match[2]):
        return match[1], match[2]
    return header.strip(), None
