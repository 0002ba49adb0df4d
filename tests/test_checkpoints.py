"""Both checkpoint formats, against files that TensorFlow wrote and files that it was shown to read."""

import itertools
import os
import shutil
from contextlib import suppress
from pathlib import Path
from runpy import run_path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from flexdelegate import EagerContext, SessionOptions
from flexdelegate.errors import DataLossError, Error, InvalidArgumentError, KernelError, NotFoundError
from flexdelegate.kernels.files import disk, slices
from flexdelegate.kernels.files.table import Table, checksum, write_table

FOLDER = Path(__file__).parent.parent / "fixtures" / "checkpoints"
made = SimpleNamespace(**run_path(str(FOLDER / "make.py")))
text = made.text
OLD, NEW = np.arange(6, dtype=np.float32), np.ones(9, np.float32)


@pytest.fixture
def run(tmp_path):
    return EagerContext(SessionOptions(allow_files=[tmp_path, FOLDER])).execute


@pytest.fixture
def copies(tmp_path):
    return shutil.copytree(FOLDER / "tensorflow", tmp_path / "copies")


def save(run, op, path, **tensors):
    specs = [text(*[b""] * len(tensors))] * (op == "SaveV2")
    run(op, bytes(path), text(*map(str.encode, tensors)), *specs, [*tensors.values()])


def restore(run, path, name=b"w", dtype="float32", spec=b""):
    return run("RestoreV2", bytes(path), [name], [spec], dtypes=[dtype])[0]


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("writer", ["tensorflow", "ours"])
def test_stored_checkpoints_are_read(run, writer):
    for prefix, tensors in made.contents(FOLDER / writer).items():
        for name, want in tensors.items():
            made.assert_same(restore(run, prefix, name, want.dtype), want)


def test_we_write_the_bytes_that_tensorflow_was_shown_to_read(run, tmp_path):
    made.write(run, tmp_path)
    assert files(tmp_path) == files(FOLDER / "ours")
    assert files(tmp_path).keys() == files(FOLDER / "tensorflow").keys()


@pytest.mark.parametrize("name", ["v1_sliced-?????-of-00003", "v2_sliced"])
@pytest.mark.parametrize(
    ("spec", "index"),
    [(b"200 2 98,5:-", np.s_[98:103]), (b"200 2 -:1,1", np.s_[:, 1:]), (b"200 2 100,100:0,1", np.s_[100:, :1])],
)
def test_a_slice_is_put_together_from_those_saved(run, name, spec, index):
    made.assert_same(restore(run, FOLDER / "tensorflow" / name, b"matrix", "int16", spec), made.MATRIX[index])


def test_v1_ops_restore_whole_tensors_and_slices(run):
    path = bytes(FOLDER / "tensorflow" / "v1")
    assert run("Restore", path, b"int8", dt="int8")[0].tolist() == [[0, 1, -2], [100, -128, 127]]
    assert run("RestoreSlice", path, b"int8", b"2 3 1,1:1,2", dt="int8")[0].tolist() == [[-128, 127]]
    with pytest.raises(DataLossError, match="use RestoreV2"):
        run("Restore", bytes(FOLDER / "tensorflow" / "v2.index"), b"int8", dt="int8")


def test_slice_keys_are_those_of_the_format():
    assert slices.slice_key(b"w", (slices.WHOLE,) * 2).hex() == "007700010102807f807f"
    assert slices.slice_key(b"\0\xff", ((100, 8192),)).hex() == "0000ffff0000010101c064e02000"


@pytest.mark.parametrize("op", ["Save", "SaveV2"])
def test_a_checkpoint_of_many_blocks_is_read_back(run, tmp_path, op):
    tensors = {f"layer/{index:0200}": np.full(index * 5, index, np.float32) for index in range(150)}
    save(run, op, tmp_path / "c", **tensors)
    restored = run("RestoreV2", bytes(tmp_path / "c"), [*tensors], [""] * 150, dtypes=["float32"] * 150)
    for got, want in zip(restored, tensors.values(), strict=True):
        made.assert_same(got, want)


@pytest.mark.parametrize("name", ["v1", "v2"])
@pytest.mark.parametrize(
    ("wanted", "error", "words"),
    [
        ({"name": b"nothing"}, NotFoundError, "no tensor 'nothing'"),
        ({"name": b""}, NotFoundError, "no tensor ''"),
        ({"name": b"float64"}, InvalidArgumentError, "saved as float64"),
        ({"name": b"float32", "spec": b"3 3 -:-"}, InvalidArgumentError, r"saved with shape \[2, 3\]"),
        ({"name": b"float32", "spec": b"2 3 1,2:-"}, InvalidArgumentError, "not a shape and a slice"),
        ({"name": b"float32", "spec": b"2 3 -"}, InvalidArgumentError, "not a shape and a slice"),
    ],
)
def test_a_wrong_request_is_refused(run, name, wanted, error, words):
    with pytest.raises(error, match=words):
        restore(run, FOLDER / "tensorflow" / name, **wanted)


def test_missing_files_and_slices_are_named(run, copies):
    with pytest.raises(NotFoundError, match="no checkpoint at"):
        restore(run, copies / "nothing")
    (copies / "v1_sliced-00001-of-00003").unlink()
    with pytest.raises(NotFoundError, match="only part"):
        restore(run, copies / "v1_sliced*", b"matrix", "int16")
    (copies / "v2.data-00000-of-00001").unlink()
    with pytest.raises(NotFoundError, match=r"v2\.data"):
        restore(run, copies / "v2", b"float32")


@pytest.mark.parametrize("op", ["SaveSlices", "SaveV2"])
@pytest.mark.parametrize("specs", [(b"", b""), (b"9 0,6", b"9 3,6"), (b"12 0,6", b"13 6,6"), (b"", b"12 0,5")])
def test_tensors_that_clash_are_not_saved(run, tmp_path, op, specs):
    with pytest.raises(InvalidArgumentError):
        run(op, bytes(tmp_path / "c"), [b"w", b"w"], specs, [OLD, OLD])
    assert not files(tmp_path)


def test_only_v2_makes_folders(run, tmp_path):
    with pytest.raises(NotFoundError, match="cannot write"):
        save(run, "Save", tmp_path / "new" / "c", w=OLD)
    save(run, "SaveV2", tmp_path / "new" / "c", w=OLD)
    made.assert_same(restore(run, tmp_path / "new" / "c"), OLD)


def save_in_shards(run, path, **tensors):
    """As tf.train.Checkpoint does."""
    parts = [Path(f"{path}_temp/part-{index:05}-of-{len(tensors):05}") for index in range(len(tensors))]
    for part, (name, tensor) in zip(parts, tensors.items()):
        save(run, "SaveV2", part, **{name: tensor})
    run("MergeV2Checkpoints", [*map(bytes, parts)], bytes(path))


def test_a_merge_can_skip_missing_parts_but_not_join_namesakes(run, tmp_path):
    a, b, c = (tmp_path / "parts" / name for name in "abc")
    for part in (a, b):
        save(run, "SaveV2", part, w=OLD)
    with pytest.raises(InvalidArgumentError, match="twice"):
        run("MergeV2Checkpoints", [bytes(a), bytes(b)], bytes(tmp_path / "all"))
    with pytest.raises(NotFoundError):
        run("MergeV2Checkpoints", [bytes(a), bytes(c)], bytes(tmp_path / "all"))
    run("MergeV2Checkpoints", [bytes(a), bytes(c)], bytes(b), allow_missing_files=True)
    run("MergeV2Checkpoints", [bytes(b)], bytes(b))
    assert sorted(files(a.parent)) == ["b.data-00000-of-00001", "b.index"]
    made.assert_same(restore(run, b), OLD)


@pytest.mark.parametrize("has_links", [True, False])
@pytest.mark.parametrize("broken", ["replace", "fsync"])
@pytest.mark.parametrize("how", ["Save", "SaveV2", "sharded"])
def test_the_old_checkpoint_survives_a_failure_at_any_step(run, tmp_path, monkeypatch, how, broken, has_links):
    def write(path, value):
        return save_in_shards(run, path, w=value, b=value) if how == "sharded" else save(run, how, path, w=value)

    def fail(*args):
        raise OSError(28, "No space left on device")

    if not has_links:
        monkeypatch.setattr(os, "link", fail)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    works = getattr(os, broken)
    for failing in itertools.count():
        folder = tmp_path / str(failing)
        folder.mkdir()
        write(folder / "c", OLD)
        names, calls = files(folder).keys(), iter([works] * failing)
        with monkeypatch.context() as patch:
            patch.setattr(os, broken, lambda *args, calls=calls: next(calls, fail)(*args))
            with suppress(KernelError):
                write(folder / "c", NEW)
                break
        made.assert_same(restore(run, folder / "c"), OLD)
        write(folder / "c", NEW)
        made.assert_same(restore(run, folder / "c"), NEW)
    assert failing > 0
    assert files(folder).keys() == names
    made.assert_same(restore(run, folder / "c"), NEW)


@pytest.mark.parametrize("name", ["v1", "v2.index", "v2.data-00000-of-00001"])
def test_a_changed_or_cut_file_is_refused(run, copies, name):
    content, tensors = (copies / name).read_bytes(), made.V2_TENSORS if "v2" in name else made.TENSORS
    end = len(content) - 48 * ("data" not in name)  # The footer has no checksum.
    flipped = [content[:i] + bytes([content[i] ^ 4]) + content[i + 1 :] for i in range(0, end, 11)]
    for damaged in [*flipped, b"", content[:-1], content[1:], b"<html>" * 20]:
        (copies / name).write_bytes(damaged)
        with pytest.raises(DataLossError, match=name):
            dtypes = [tensor.dtype for tensor in tensors.values()]
            run("RestoreV2", bytes(copies / name[:2]), [*tensors], [b""] * len(tensors), dtypes=dtypes)


EDITS = st.lists(st.tuples(st.integers(0, 1 << 16), st.integers(0, 3), st.binary(max_size=10)), min_size=1, max_size=3)
TABLES = {"v1": "v1", "v2.index": "v2", "v2_sliced.index": "v2_sliced"}
TABLES["v1_sliced-00001-of-00003"] = "v1_sliced-?????-of-00003"


def edited(content, edits):
    for place, length, patch in edits:
        start = place % (len(content) + 1)
        content = content[:start] + patch + content[start + length :]
    return content


@settings(derandomize=True, database=None, deadline=None, max_examples=200, suppress_health_check=list(HealthCheck))
@given(name=st.sampled_from(sorted(TABLES)), entry=st.integers(0, 30), in_block=st.booleans(), edits=EDITS)
def test_forged_files_with_right_checksums_give_only_our_errors(run, copies, name, entry, in_block, edits):
    original = FOLDER / "tensorflow" / name
    with disk.reading(str(original)) as source:
        table = Table(source)
        entries, [(_, size)] = list(table.items()), table._handles
    with open(copies / name, "wb") as file:
        if in_block:
            content = original.read_bytes()
            block = edited(content[:size], [(at, len(patch), patch) for at, _, patch in edits])[:size] + b"\0"
            file.write(block + checksum(block).to_bytes(4, "little") + content[size + 5 :])
        else:
            key, value = entries[entry % len(entries)]
            write_table(file, (dict(entries) | {key: edited(value, edits)}).items())
    prefix = bytes(copies / TABLES[name])
    for tensor, want in made.contents(copies)[prefix].items():
        try:
            assert restore(run, prefix, tensor, want.dtype).nbytes <= want.nbytes * 8 + 4096
        except Error as error:
            assert isinstance(error.__cause__, Error), repr(error.__cause__)
    shutil.copy(original, copies)
