import tempfile

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import AGENT, DATA, column, images, meta, reasons, table
from hypothesis import given
from hypothesis import strategies as st

import fr3ds
from fr3ds.dataset.depth import code_by_millimetre, millimetre_by_code
from fr3ds.dataset.stats import QUANTILES, STATISTICS, Spool
from fr3ds.episode import DepthScale
from fr3ds.samples.collector import write_collector_file
from fr3ds.samples.images import BITS, card, read_card
from fr3ds.samples.teleop import teleoperate


def numpy_stats(values, **quantile):
    quantiles = {name: np.quantile(values, level, axis=0, **quantile) for name, level in QUANTILES.items()}
    return {"min": values.min(0), "max": values.max(0), "mean": values.mean(0), "std": values.std(0), **quantiles}


def test_stats_are_exact(converted, teleops):
    stats, rows = meta(converted, "stats"), table(converted, "meta/episodes").to_pylist()
    for key in ("observation.state", "action_ee", "index", "timestamp"):
        for name, expected in numpy_stats(column(converted, key)).items():
            np.testing.assert_allclose(stats[key][name], expected, rtol=1e-9, atol=1e-12)
        for name, expected in numpy_stats(column(converted, key, 1)).items():
            np.testing.assert_allclose(rows[1][f"stats/{key}/{name}"], expected, rtol=1e-9, atol=1e-12)
    pixels = np.concatenate([card(n, 96, 128).reshape(-1, 3) for t in teleops for n in range(len(t.state))]) / 255
    for name, expected in numpy_stats(pixels, method="inverted_cdf").items():
        np.testing.assert_allclose(stats[AGENT][name], expected[:, None, None], atol=1e-9)
    assert stats["action"]["count"] == [184]


@given(st.lists(st.integers(1, 60), min_size=1, max_size=8), st.integers(1, 2000))
def test_spooled_stats_equal_numpys(lengths, block_bytes):
    episodes = [np.random.default_rng(length).normal(1e4, 1, (3, length)) for length in lengths]
    with tempfile.TemporaryFile() as file:
        spool = Spool(file)
        spool.BLOCK_BYTES = block_bytes
        for rows in episodes:
            spool.add(rows)
        expected = numpy_stats(np.hstack(episodes).T)
        np.testing.assert_allclose(spool.summarise(), [expected[name] for name in STATISTICS], rtol=1e-9, atol=1e-9)


def test_one_row_group_per_episode(converted):
    footer = pq.read_metadata(converted / DATA)
    assert [footer.row_group(n).num_rows for n in range(footer.num_row_groups)] == [61, 48, 75]


def test_depth_keeps_zero_and_the_whole_range():
    millimetres = np.arange(2**16)
    error = np.abs(millimetre_by_code(DepthScale())[code_by_millimetre(DepthScale())] - millimetres)
    assert not error[:450].any() and error[:1900].max() == 1 and (error <= 0.7 + 7e-4 * millimetres).all()


def test_a_very_long_episode_is_split_only_if_it_has_video(tmp_path, out):
    teleop = teleoperate(2500, 0, fps=2)
    logs = write_collector_file(tmp_path / "long.hdf5", [teleop], size=(32, 32))
    result = fr3ds.convert(logs, out)
    assert result.episodes == 2 and any("split" in note for note in result.notes)
    np.testing.assert_array_equal(column(out, "action"), teleop.command)
    assert len(list(out.glob(f"videos/{AGENT}/*/*"))) == 2
    assert [read_card(image) for image in images(out, AGENT, 1)] == [n % 2**BITS for n in range(1250, 2500)]
    assert fr3ds.convert(logs, out, video=False, overwrite=True).episodes == 1


@pytest.mark.parametrize("codec", ["h264", "av1"])
def test_odd_image_sizes(tmp_path, out, codec):
    result = fr3ds.convert(
        write_collector_file(tmp_path / "a.hdf5", [teleoperate(3, 0)], size=(65, 97)), out, codec=codec
    )
    assert images(out, AGENT, 0)[2].shape == (64, 96, 3) and f"the last row or column of {AGENT}" in reasons(result)
