"""A file without a final newline may be whole, or cut anywhere in its last row."""

import numpy as np
import pytest
from helpers import column, reasons
from hypothesis import given, settings
from hypothesis import strategies as st

import fr3ds
from fr3ds.converters.table_text import read_text_table
from fr3ds.names import WRENCH

ROWS = 120
TICKS = np.arange(ROWS)
SIGNALS = {
    "smooth": lambda random: 150 + 60 * np.sin(TICKS / 40 + random.uniform(0, 7)),
    "through zero": lambda random: 300 * np.sin(TICKS / 15 + random.uniform(0, 7)),
    "noisy": lambda random: random.normal(-450, 20, ROWS),
    "constant": lambda random: np.full(ROWS, random.uniform(100, 999)),
}
# How a value is spelled, the separator, and what the value is multiplied by.
FORMS = {
    "fixed": ("{:.3f}".format, ",", 1),
    "padded": ("{:12.4f}".format, " ", 1),
    "repr": (repr, ",", 1),
    "rounded repr": (lambda value: repr(round(value, 3)), "\t", 1),
    "%g": ("{:g}".format, ",", 1),
    "small %g": ("{:g}".format, ",", 1e-8),
    "small repr": (repr, ",", 1e-6),
    "integer": (lambda value: str(round(value)), ",", 100),
    "exponent": ("{:.5E}".format, ",", 1),
    "decimal comma": (lambda value: f"{value:.2f}".replace(".", ","), ";", 1),
    "quoted": (lambda value: f'"{value!r}"', ",", 1),
    "quoted comma": (lambda value: f'"{value:.2f}"'.replace(".", ","), ",", 1),
}
CLOCKS = {
    "seconds": lambda t: repr(round(t, 6)),
    "epoch": lambda t: f"{1.7e9 + t:.6f}",
    "nanoseconds": lambda t: str(17 * 10**17 + round(t * 1e9)),
    "time of day": lambda t: f"13:05:{t:06.3f}",
    "pm": lambda t: f"1:05:{t:06.3f} PM",
    "iso": lambda t: f"2026-03-04T13:05:{t:09.6f}+09:00",
    "trimmed iso": lambda t: f"2026-03-04 13:05:{t:09.6f}".rstrip("0").rstrip("."),
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """Gives a text's last column, and whether its last row was left out."""
    path = tmp_path_factory.mktemp("cut") / "log.csv"

    def read(text):
        path.write_bytes(text.encode())
        table = read_text_table(path)
        return table.streams[-1].read(), any(item.what == "the last row" for item in table.left_out)

    return read


def table_text(last_cells, spell=str, separator=","):
    rows = [[spell(n + 0.25), spell(n / 8), cell] for n, cell in enumerate(last_cells)]
    return "\n".join(separator.join(row) for row in [["a", "b", "c"], *rows])


def check_every_cut(read, text, tolerance, padding=""):
    clean, _ = read(text + "\n")
    whole, dropped = read(text + padding)
    assert not dropped
    np.testing.assert_array_equal(whole, clean)
    for end in range(text.rfind("\n") + 2, len(text)):
        values, dropped = read(text[:end] + padding)
        np.testing.assert_array_equal(values[: len(clean) - 1], clean[:-1])
        if len(values) == len(clean):
            assert not dropped and abs(values[-1] - clean[-1]) <= tolerance, text[end - 80 : end]
        else:
            assert dropped or not text[text.rfind("\n") : end].strip()


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=8)
@given(seed=st.integers(0, 9999), signal=st.sampled_from(list(SIGNALS)), padding=st.sampled_from(["", "\0" * 40]))
def test_no_cut_leaves_a_wrong_value_and_a_whole_row_stays(read, form, seed, signal, padding):
    spell, separator, factor = FORMS[form]
    values = SIGNALS[signal](np.random.default_rng(seed)) * factor
    text = table_text(map(spell, values.tolist()), spell, separator)
    check_every_cut(read, text, max(0.01 * np.abs(values).max(), 3 * np.abs(np.diff(values)).max()), padding)


@pytest.mark.parametrize("clock", CLOCKS)
@pytest.mark.parametrize("last", [12.0, 12.5, 12.987])
def test_a_clock_in_the_last_column(read, clock, last):
    text = table_text(CLOCKS[clock](t) for t in (last - TICKS[::-1] / 1000).tolist())
    check_every_cut(read, text, 0.003)


@pytest.mark.parametrize(
    "cells",
    [
        np.linspace(0.1234, 1, 77).tolist(),
        [f"{value:g}" for value in np.linspace(0.777, 0, 77)],
        list(range(150, 98, -1)),
        [0] * 50 + [1],
        [0.0] * 50 + [1.0],
        ["0.100"] * 50 + ["9.900"],
        ["1.5", ""] * 25,
        ["1.5", "-"] * 25,
        [f"{n}." for n in range(50)],
        [1.25, 1.5],
    ],
)
def test_a_whole_last_row_may_be_short_or_odd(read, cells):
    values, dropped = read(table_text(map(str, cells)))
    assert len(values) == len(cells) and not dropped


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\n\0\0", "\x1a", "\n# stopped", "\nAverage,1,2"])
def test_a_row_that_was_ended_is_believed(read, ending):
    values, dropped = read(table_text(["123.450"] * 50 + ["1"]) + ending)
    assert values[-1] == 1 and not dropped


def test_noise_around_zero_and_a_counter_that_gains_a_digit(read):
    noise = [f"{value:g}" for value in np.random.default_rng(0).normal(0, 100, ROWS)]
    for cells in ([*noise, "1"], [*map(str, range(100)), "10"]):
        assert read(table_text(cells))[1]


def test_convert_reports_the_row(tmp_path, out):
    rows = [f"{n / 100},{np.sin(n / 50):.5f},0.5,1,2,3,4,5,{123.456 - (199 - n) / 100:.3f}" for n in range(200)]
    (tmp_path / "log.csv").write_text("\n".join(["time,q1,q2,fx,fy,fz,mx,my,mz", *rows]).removesuffix("23.456"))
    assert "cut short" in reasons(fr3ds.convert(tmp_path / "log.csv", out))["the last row"]
    assert column(out, WRENCH)[-1, -1] == pytest.approx(123.446)


def test_real_panda_logs(outside, read):
    for path in sorted(outside.glob("panda-logs/*/*.csv")):
        text = path.read_text().rstrip()
        clean, _ = read(text + "\n")
        np.testing.assert_array_equal(read(text)[0], clean)
        for end in range(text.rfind(",") + 1, len(text)):
            assert read(text[:end])[0][-1] == pytest.approx(clean[-1], abs=3 * np.abs(np.diff(clean)).max())
