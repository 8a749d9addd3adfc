"""Delimited text as loggers and spreadsheets save it: any separator and decimal mark, titles, blank rows."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from charset_normalizer import from_bytes
from pyarrow import csv as arrow_csv

from fr3ds.arrays import Array
from fr3ds.converters.cut_cell import RECENT_ROWS, is_cut
from fr3ds.episode import LeftOut
from fr3ds.errors import DataError
from fr3ds.log import Sheet, Stream
from fr3ds.mapping.units import split_unit, to_si
from fr3ds.signals.clock import DAY_S

SAMPLED_LINES = 300
ENCODINGS = ["utf_8", "utf_16", "cp1252", "cp949"]
SEPARATORS = "\t;|, "
MISSING = pa.array(
    ["", "nan", "na", "n/a", "#n/a", "null", "none", "-", "#div/0!", "#value!", "#ref!", "#num!", "#name?"]
)
_NUMBER = re.compile(r"[-+\u2212]?[\d.,]*\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)
_FOOTER = re.compile(r'[,;\t]*|"?(?!nan|inf)[^\W\d]{3}.*', re.IGNORECASE)
_CLOCK = r"(?P<h>\d{1,2}):(?P<m>\d\d):(?P<s>\d\d(?:[.,]\d+)?)\s*(?P<half>[ap]m)?"


@dataclass(frozen=True)
class _Layout:
    separator: str
    headers: list[tuple[str, str | None]]
    skipped_lines: int  # above the first row of numbers
    decimal: str | None  # None if the numbers do not tell
    starts_with_number: bool


def looks_like_table(path: Path) -> bool:
    """For suffixes such as .txt, which prose has too."""
    with path.open("rb") as file:
        return _find_layout(_decode(file.read(2**16))) is not None


def read_text_table(path: Path, head_only: bool = False) -> Sheet:
    with path.open("rb") as file:
        text = _decode(file.read(2**18 if head_only else -1))
    layout = _find_layout(text)
    if layout is None:
        raise DataError(f"{path.name} has no rows of numbers" if text.strip() else f"{path.name} is empty")
    if head_only:
        return Sheet(path.name, [Stream(name, partial(np.empty, 0), unit=unit) for name, unit in layout.headers])
    body = text.split("\n", layout.skipped_lines)[-1].rstrip(" \n\x00\x1a")
    if layout.separator == " ":
        body = re.sub(r"(?m)^ +| +$| +(?= )", "", body)
    left_out, end = [], len(body)
    while layout.starts_with_number and end > 0 and _FOOTER.fullmatch(last := body[body.rfind("\n", 0, end) + 1 : end]):
        if any(map(str.isalpha, last)):
            left_out.append(LeftOut(f"the row {last[:20]!r}", "a summary below the samples"))
        end -= len(last) + 1
    # The last row, if no newline vouches for it.
    open_row = body[body.rfind("\n") + 1 :] if end == len(body) and _ends_open(text) else ""
    in_quotes = bool(re.search(rf'(^|[{layout.separator}])"[^"]*$', open_row)) and body.count('"') % 2 == 1
    body = body.removesuffix(open_row) if in_quotes else body[: max(end, 0)]
    odd_rows, cut_short = [], []

    def on_odd_row(row: arrow_csv.InvalidRow) -> str:
        odd_rows.append(row.text)
        if not row.text.strip(f' \t"{layout.separator}') or row.text.lstrip().startswith("#"):
            return "skip"
        cut_short.append(row)
        return "skip" if row.actual_columns < row.expected_columns and body.endswith(row.text) else "error"

    keys = [str(number) for number in range(len(layout.headers))]
    try:
        cells = arrow_csv.read_csv(
            pa.BufferReader((body + "\n").encode()),
            arrow_csv.ReadOptions(column_names=keys, use_threads=False),
            arrow_csv.ParseOptions(delimiter=layout.separator, newlines_in_values=True, invalid_row_handler=on_odd_row),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
        )
    except pa.ArrowInvalid as error:
        if not cut_short:
            raise
        row = cut_short[-1]
        line = layout.skipped_lines + body.count("\n", 0, max(0, body.find(f"\n{row.text}\n") + 1)) + 1
        raise DataError(
            f"line {line} of {path.name} has {row.actual_columns} cells where the others have {row.expected_columns}"
        ) from error
    in_last_cell = False
    if open_row and not in_quotes and not open_row.endswith('"') and open_row not in odd_rows[-1:]:
        in_last_cell = is_cut(cells[-1][-RECENT_ROWS - 1 :].to_pylist(), layout.decimal)
    if in_last_cell:
        cells = cells[:-1]
    if cut_short or in_quotes or in_last_cell:
        left_out.append(LeftOut("the last row", "it is cut short, as when a recording is interrupted"))
    streams = [
        Stream(name, partial(_numbers, cells[number], layout.decimal, name), unit=unit)
        for number, (name, unit) in enumerate(layout.headers)
    ]
    return Sheet(path.name, streams, left_out=left_out)


def _ends_open(text: str) -> bool:
    """A power cut may leave NULs after the last byte written. Ctrl-Z is an end that was meant."""
    return not text.rstrip(" \x00").endswith(("\n", "\x1a"))


def _decode(content: bytes) -> str:
    return io.StringIO(str(from_bytes(content, cp_isolation=ENCODINGS).best() or ""), newline=None).read()


def _find_layout(text: str) -> _Layout | None:
    lines = [line.strip(" ") + "\n" for line in text[: 2**20].split("\n", SAMPLED_LINES)[:SAMPLED_LINES]]
    for separator in SEPARATORS:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows, last_lines = zip(
            *(([" ".join(cell.split()) for cell in row], reader.line_num) for row in reader), strict=True
        )
        numeric = [n for n, row in enumerate(rows) if sum(map(_is_number, row)) >= max(2, sum(map(bool, row)) / 2)]
        if not numeric:
            continue
        width = len(rows[numeric[len(numeric) // 2]])
        first = next(n for n in numeric if len(rows[n]) == width)
        while first and len(rows[first - 1]) == width and _is_number(rows[first - 1][0]):  # rows with few cells filled
            first -= 1
        cells = [cell for n in numeric if n >= first for cell in rows[n] if _is_number(cell)]
        headers, skipped = _headers(rows[:first], width), last_lines[first - 1] if first else 0
        return _Layout(separator, headers, skipped, _decimal_mark(cells), _is_number(rows[first][0]))
    return None


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None or re.search(_CLOCK, cell) is not None


def _headers(above: Sequence[list[str]], width: int) -> list[tuple[str, str | None]]:
    """Names and units. The names are the last full row; a row next to it may hold units, alone or after a group's title."""

    def unit_in(cell: str) -> str | None:
        return next((unit for unit in (cell.strip("[]() "), split_unit(cell)[1]) if unit and to_si(unit)), None)

    def holds_names(row: list[str]) -> bool:
        filled = [cell for cell in row if cell.strip("-")]
        return (
            len(filled) >= max(2, width / 2) and sum(bool(to_si(c.strip("[]() "))) for c in filled) <= len(filled) / 2
        )

    rows = [(row + [""] * width)[:width] for row in above if any(row)]
    place = max((n for n, row in enumerate(rows) if holds_names(row)), default=None)
    if place is None:
        return [(str(number + 1), None) for number in range(width)]
    beside = [row for row in (*rows[place + 1 :], *rows[:place][-1:]) if any(map(unit_in, row[1:]))]
    headers = [split_unit(cell.lstrip("#% ") or str(number + 1)) for number, cell in enumerate(rows[place])]
    return [
        (name, unit or next(filter(None, (unit_in(row[number]) for row in beside)), None))
        for number, (name, unit) in enumerate(headers)
    ]


def _decimal_mark(cells: list[str]) -> str | None:
    """1,234 could be either; 0,234 and 1,23 could not."""
    for mark in ",.":
        certain = re.compile(
            rf"(^[-+]?(0|\d{{4,}})?[{mark}]\d+|[{mark}](\d{{1,2}}|\d{{4,}})|[.,]\d+[{mark}]\d+|[{mark}]\d+e.*)$"
        )
        if any(certain.search(cell.lower()) for cell in cells if cell.count(mark) == 1 and ":" not in cell):
            return mark
    return None if any("," in cell for cell in cells) else "."


def _numbers(cells: pa.ChunkedArray, decimal: str | None, name: str) -> Array:
    """(N,) float64, NaN for an empty cell. Times of day and dates give seconds."""
    if decimal == ".":
        try:
            return pc.cast(cells, pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            pass
    cells = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
    cells = pc.if_else(pc.is_in(cells, MISSING), None, pc.replace_substring(cells, "\u2212", "-"))
    if pc.any(pc.match_substring(cells, ":")).as_py():
        return text_to_seconds(cells, name)
    if decimal is None:
        _require(
            cells, r"^[^,]*$", name, "which could have a decimal or a thousands comma; save it with a decimal point"
        )
    mark, group = (",", ".") if decimal == "," else (".", ",")
    pattern = (
        rf"^[-+]?((\d*|[1-9]\d{{0,2}}([{group} '\x{{a0}}\x{{202f}}]\d{{3}})+)([{mark}]\d*)?(e[-+]?\d+)?|inf(inity)?)$"
    )
    for required in (pattern, r"^[^e]*\d|inf"):
        _require(cells, required, name, "which is not a number like the others")
    plain = pc.replace_substring(
        pc.replace_substring_regex(cells, rf"[{group} '\x{{a0}}\x{{202f}}]|^\+", ""), mark, "."
    )
    return pc.cast(plain, pa.float64()).to_numpy()


def text_to_seconds(cells: pa.ChunkedArray, name: str) -> Array:
    """ISO times give seconds since 1970. Any other date is passed over, as only the time of day is needed."""
    cells = pc.utf8_lower(cells)
    _require(cells, _CLOCK, name, "which is not a time such as 2026-03-04T10:00:00.010")
    parts = pc.extract_regex(cells, _CLOCK)
    hours, minutes, seconds = (
        pc.cast(pc.replace_substring(pc.struct_field(parts, part), ",", "."), pa.float64()).to_numpy() for part in "hms"
    )
    half = pc.fill_null(pc.struct_field(parts, "half"), "").to_numpy()
    times = np.where(half == "", hours, hours % 12 + 12 * (half == "pm")) * 3600 + minutes * 60 + seconds
    days = pc.struct_field(pc.extract_regex(cells, r"^(?P<day>\d{4}-\d\d-\d\d)"), "day")
    if days.null_count == cells.null_count:
        return times + DAY_S * pc.cast(pc.cast(pc.cast(days, pa.date32()), pa.int32()), pa.float64()).to_numpy()
    known = np.isfinite(times)
    times[known] = np.unwrap(times[known], period=DAY_S)  # past midnight
    return times


def _require(cells: pa.ChunkedArray, pattern: str, name: str, cause: str) -> None:
    row = pc.index(pc.match_substring_regex(cells, pattern), False).as_py()
    if row >= 0:
        raise DataError(f"column {name} has {cells[row].as_py()[:40]!r} in row {row + 1} below the header, {cause}")
