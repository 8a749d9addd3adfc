"""Delimited text as loggers and spreadsheets save it: any separator and decimal mark, titles, blank rows."""

import csv
import io
import re
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from charset_normalizer import from_bytes
from pyarrow import csv as arrow_csv

from fr3ds.converters.table_columns import Column, Table
from fr3ds.converters.units import split_unit, to_si
from fr3ds.episode import Array
from fr3ds.errors import DataError

SAMPLED_LINES = 300
ENCODINGS = ["utf_8", "utf_16", "cp1252", "cp949"]
SEPARATORS = "\t;|, "
MISSING = pa.array(["", "nan", "na", "n/a", "#n/a", "null", "none", "-"])
_NUMBER = re.compile(r"[-+\u2212]?[\d.,]*\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)
_CLOCK = r"(?P<h>\d{1,2}):(?P<m>\d\d):(?P<s>\d\d(?:[.,]\d+)?)\s*(?P<half>[ap]m)?"


@dataclass(frozen=True)
class _Layout:
    separator: str
    headers: list[str]
    skipped_lines: int  # above the first row of numbers
    decimal: str | None  # None if the numbers do not tell


def looks_like_table(path: Path) -> bool:
    """For suffixes such as .txt, which prose has too."""
    with path.open("rb") as file:
        return _find_layout(_decode(b"".join(islice(iter(partial(file.readline, 2**16), b""), 40)))) is not None


def read_text_table(path: Path) -> Table:
    text = _decode(path.read_bytes())
    layout = _find_layout(text)
    if layout is None:
        raise DataError(f"{path.name} has no rows of numbers" if text.strip() else f"{path.name} is empty")
    body = text.split("\n", layout.skipped_lines)[-1].rstrip(" \n\x00\x1a")
    if layout.separator == " ":
        body = re.sub(r"(?m)^ +| +$| +(?= )", "", body)
    cut_short = []

    def on_odd_row(row: arrow_csv.InvalidRow) -> str:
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
    columns = [
        Column(*split_unit(header or str(n + 1)), partial(_numbers, cells[n], layout.decimal, f"{header or n + 1}"))
        for n, header in enumerate(layout.headers)
    ]
    return Table(path, columns, cut_short=bool(cut_short))


def _decode(content: bytes) -> str:
    return io.StringIO(str(from_bytes(content, cp_isolation=ENCODINGS).best() or ""), newline=None).read()


def _find_layout(text: str) -> _Layout | None:
    lines = text[: 2**20].split("\n", SAMPLED_LINES)[:SAMPLED_LINES]
    for separator in SEPARATORS:
        rows = [
            [
                cell.strip()
                for cell in next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True), [])
            ]
            for line in lines
        ]
        numeric = [n for n, row in enumerate(rows) if sum(map(_is_number, row)) >= max(2, sum(map(bool, row)) / 2)]
        if not numeric:
            continue
        width = len(rows[numeric[len(numeric) // 2]])
        first = next(n for n in numeric if len(rows[n]) == width)
        while first and len(rows[first - 1]) == width and _is_number(rows[first - 1][0]):  # rows with few cells filled
            first -= 1
        cells = [cell for n in numeric if n >= first for cell in rows[n] if _is_number(cell)]
        return _Layout(separator, _headers(rows[:first], width), first, _decimal_mark(cells))
    return None


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None or re.search(_CLOCK, cell) is not None


def _headers(above: list[list[str]], width: int) -> list[str]:
    """The last full row above the numbers; if that holds only units, the one before it too."""
    rows = [(row + [""] * width)[:width] for row in above if sum(map(bool, row)) >= max(2, width / 4)]
    if not rows:
        return [""] * width
    units = [cell.strip("[]()- ") for cell in rows[-1]]
    if len(rows) > 1 and sum(to_si(unit) is not None for unit in units) > sum(map(bool, units)) / 2:
        rows[-1] = [
            f"{name} [{unit}]" if unit and not split_unit(name)[1] else name
            for name, unit in zip(rows[-2], units, strict=True)
        ]
    return [name.lstrip("#% ") for name in rows[-1]]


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
    _require(cells, pattern, name, "which is not a number like the others")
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
        return times + 86400 * pc.cast(pc.cast(pc.cast(days, pa.date32()), pa.int32()), pa.float64()).to_numpy()
    known = np.isfinite(times)
    times[known] = np.unwrap(times[known], period=86400)  # past midnight
    return times


def _require(cells: pa.ChunkedArray, pattern: str, name: str, cause: str) -> None:
    row = pc.index(pc.match_substring_regex(cells, pattern), False).as_py()
    if row >= 0:
        raise DataError(f"column {name} has {cells[row].as_py()[:40]!r} in row {row + 1} of its values, {cause}")
