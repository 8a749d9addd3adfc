"""Whether a text without a final newline was cut inside its last cell. Only the cells above it can tell."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

RECENT_ROWS = 200
LEAP = 2.0  # times the largest recent step
_NUMBER = re.compile(r"[-+]?(?=\.?\d)(?P<whole>\d*)(\.(?P<decimals>\d*))?(e[-+]?(?P<exponent>\d+))?")
_BROKEN = re.compile(r"[-+]?(\d*\.|[\d.]+e([-+]|-0)?|na?|in?)?")
_CLOCK = re.compile(r"(?P<h>\d{1,2}):(?P<m>\d\d):(?P<s>\d\d)(?P<fraction>[.,]\d*)?(?P<suffix>.*)")


@dataclass(frozen=True)
class _Number:
    """A number as it is written."""

    value: float
    whole: str
    decimals: str
    exponent: str

    @property
    def digits(self) -> int:
        return len(self.whole + self.decimals + self.exponent)


def is_cut(cells: Sequence[str], decimal: str | None) -> bool:
    """`cells` are the last ones of the last column. Without evidence of a cut, the last one is whole."""
    *above, last = (cell.strip().lower() for cell in cells)
    if not above or not last:
        return bool(above) and all(above)
    if clocks := [clock for cell in above if (clock := _CLOCK.search(cell))]:
        clock = _CLOCK.search(last)
        if clock is None:
            return last not in above
        if len(clock["suffix"]) < min(len(other["suffix"]) for other in clocks):  # pm, or a time zone
            return True
        return _is_cut_number(_seconds(clock), [_seconds(other) for other in clocks])
    return _is_cut_number(_plain(last, decimal), [_plain(cell, decimal) for cell in above])


def _seconds(clock: re.Match[str]) -> str:
    whole = int(clock["h"]) * 3600 + int(clock["m"]) * 60 + int(clock["s"])
    return f"{whole}{clock['fraction'] or ''}".replace(",", ".")


def _plain(cell: str, decimal: str | None) -> str:
    """With a decimal point, and without thousands separators."""
    group = "." if decimal == "," else ","
    return re.sub(rf"[{group}'\s]", "", cell).replace(",", ".").replace("\u2212", "-")


def _parse(cell: str) -> _Number | None:
    match = _NUMBER.fullmatch(cell)
    return _Number(float(cell), match["whole"], match["decimals"] or "", match["exponent"] or "") if match else None


def _is_cut_number(cell: str, cells_above: list[str]) -> bool:
    above = [number for number in map(_parse, cells_above) if number and np.isfinite(number.value)]
    if not above:
        return False
    if _BROKEN.fullmatch(cell) and not any(
        other[-1:] == cell[-1:] for other in cells_above if _BROKEN.fullmatch(other)
    ):
        return True
    last = _parse(cell)
    if last is None:
        return False
    if _lacks_exponent(last, above):
        return True
    widths = {len(number.decimals) for number in above}
    if len(widths) == 1 and any(number.decimals.endswith("0") for number in above):  # padded, as by %.3f
        return len(last.decimals) < min(widths)
    return len(above) >= 3 and _is_short_and_out_of_line(last, above)


def _lacks_exponent(last: _Number, above: list[_Number]) -> bool:
    lengths = [len(number.exponent) for number in above if number.exponent]
    if last.exponent:
        return len(last.exponent) < min(lengths, default=0)
    return len(lengths) == len(above) and 1 <= abs(last.value) < 10


def _is_short_and_out_of_line(last: _Number, above: list[_Number]) -> bool:
    """For integers, and formats that drop trailing zeros, where a whole number may well be short."""
    values, digits = np.array([number.value for number in above]), [number.digits for number in above]
    reach = LEAP * np.abs(np.diff(values)).max()
    if abs(last.value - values[-1]) > reach:
        lacks_one_digit = not last.decimals and last.value != 0 and abs(10 * last.value - values[-1]) <= reach + 9
        return bool(last.digits < max(np.median(digits), digits[-1]) or (lacks_one_digit and abs(values[-1]) >= 10))
    # A clock or a ramp may end on a round number. The steps of noise are too wide to vouch for one.
    bend = LEAP * np.abs(np.diff(values, 2)).max()
    if reach < np.ptp(values) and np.isclose(last.value, 2 * values[-1] - values[-2], rtol=1e-12, atol=bend):
        return False
    by_chance = 1 if last.decimals else 0  # one number in ten ends in a zero that is not written
    return last.digits < min(digits) - by_chance
