"""Damage one file of each format in many ways. Each ends in a sound dataset or a clear error, and harms nothing."""

import os
import shutil

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import digests
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.io import savemat

import fr3ds
from fr3ds.converters.table_text import read_text_table
from fr3ds.mapping.rig_file import BUILT_IN, load_rig
from fr3ds.samples import grinding, rh20t
from fr3ds.samples.collector import write_collector_file
from fr3ds.samples.pickles import write_pickle_episode
from fr3ds.samples.teleop import teleoperate

ROUNDS = int(os.environ.get("FR3DS_FUZZ_ROUNDS", "24"))
ARRAYS = {"t": np.arange(50) / 100, "q": np.sin(np.arange(150).reshape(50, 3) / 90)}
WRITERS = {
    "hdf5": lambda root: write_collector_file(root / "a.hdf5", [teleoperate(20, 0)], size=(32, 32), scene=True),
    "gello": lambda root: write_pickle_episode(root / "a", teleoperate(6, 0), size=(32, 32)),
    "csv": lambda root: grinding.write_table_episode(root / "a.csv", 0.3, 0),
    "npz": lambda root: np.savez_compressed(root / "a.npz", **ARRAYS),
    "mat": lambda root: savemat(root / "a.mat", ARRAYS, do_compression=True),
    "parquet": lambda root: pq.write_table(pa.table({k: v.tolist() for k, v in ARRAYS.items()}), root / "a.parquet"),
    "hydraulic": lambda root: grinding.write_hydraulic_episode(root / grinding.episode_name(0), 11, 0, 100),
    "fdn": lambda root: grinding.write_released_episode(root, "a", 0.5, 0),
    "rh20t": lambda root: rh20t.write_scene(root, seconds=1.2, small=True, serials=rh20t.SERIALS[:1]),
    "lerobot": lambda root: fr3ds.convert(WRITERS["hdf5"](root.with_name("raw")), root / "dataset"),
}


def damage(path, way, random):
    content = bytearray(path.read_bytes())
    place = random.integers(len(content))
    if way < 4:
        path.write_bytes([b"", content[:place], b"<html>Not found</html>", b"\x89HDF\r\n\x1a\n" + content][way])
    else:
        content[place : place + 4] = [random.bytes(4), b"\xff\xff\xff\x7f"][way - 4]
        path.write_bytes(content)


@pytest.mark.parametrize("kind", WRITERS)
def test_a_damaged_file_gives_a_sound_dataset_or_a_clear_error(kind, tmp_path, out):
    (tmp_path / "sound").mkdir()
    WRITERS[kind](tmp_path / "sound")
    refused = 0
    for seed in range(ROUNDS):
        random, source = np.random.default_rng(seed), shutil.copytree(tmp_path / "sound", tmp_path / f"{seed}")
        files = sorted(path for path in source.rglob("*") if path.is_file())
        damage(files[random.integers(len(files))], seed % 6, random)
        before, output = digests(source), digests(out)
        try:
            fr3ds.convert(source, out, overwrite=True)
        except fr3ds.Fr3dsError as error:
            refused += 1
            assert str(source) in str(error) and digests(out) == output, seed
        else:
            assert fr3ds.validate(out, select=["scan", "structure", "non-finite", "stats", "video"]).ok, seed
        assert digests(source) == before
    assert refused


def test_declared_sizes_far_beyond_the_file_are_refused(tmp_path, out):
    root = grinding.write_released_episode(tmp_path / "fdn", "a", 0.5, 0)
    with (root / "npy_ft/a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (10**11, 6)})
    with h5py.File(tmp_path / "log.mat", "w") as file:
        file.create_dataset("q", (6, 10**10), "f8", chunks=(6, 100))
    (tmp_path / "log.csv").write_text("time [s],q1,q2\n0,0,0\n1e6,1,1\n2e6,0,1\n")
    for source, message in ((root, "npy_ft"), (tmp_path / "log.mat", "limit"), (tmp_path / "log.csv", "limit")):
        with pytest.raises(fr3ds.DataError, match=message):
            fr3ds.convert(source, out, fps=100)


@settings(max_examples=10 * ROUNDS)
@example("20;4; .")
@given(st.text('0123456789.,;\t \n\r"-e:#[]tq', max_size=80))
def test_any_text_is_a_table_or_a_clear_error(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "fuzz.csv"
    path.write_text(text, newline="")
    try:
        assert len({len(column.read()) for column in read_text_table(path).streams}) == 1
    except fr3ds.DataError as error:
        assert "fuzz.csv" in str(error) or "column" in str(error)


@settings(max_examples=5 * ROUNDS)
@given(st.integers(0, 10**6), st.sampled_from(["1", '"x"', "[]", "[[1]]", "{}", "true", "-1", "nan", "[1, 2]"]))
def test_any_value_in_a_rig_file_is_used_or_refused(tmp_path_factory, line, value):
    lines = BUILT_IN["grinding"].read_text().splitlines()
    settable = [number for number, text in enumerate(lines) if " = " in text]
    number = settable[line % len(settable)]
    lines[number] = f"{lines[number].partition(' = ')[0]} = {value}"
    path = tmp_path_factory.getbasetemp() / "fuzz.toml"
    path.write_text("\n".join(lines))
    try:
        assert load_rig(path).facts("Ground_2nd_Test_9").tare in (None, (1, 2), (50, 60))
    except fr3ds.UsageError as error:
        assert "fuzz.toml" in str(error)
