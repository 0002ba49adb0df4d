"""A model touches only the paths that the caller passed, and the allowed folders."""

import os
import sys

import numpy as np
import pytest

from flexdelegate import EagerContext, SessionOptions
from flexdelegate.errors import FileAccessError, InvalidArgumentError, NotFoundError
from tests.commands import symlink

W = np.arange(3, dtype=np.float32)
OPS = {
    "ReadFile": lambda run, path: run("ReadFile", path),
    "WriteFile": lambda run, path: run("WriteFile", path, b"new"),
    "Save": lambda run, path: run("Save", path, [b"w"], [W]),
    "SaveSlices": lambda run, path: run("SaveSlices", path, [b"w"], [b""], [W]),
    "SaveV2": lambda run, path: run("SaveV2", path, [b"w"], [b""], [W]),
    "Restore": lambda run, path: run("Restore", path, b"w", dt="float32"),
    "RestoreSlice": lambda run, path: run("RestoreSlice", path, b"w", b"", dt="float32"),
    "RestoreV2": lambda run, path: run("RestoreV2", path, [b"w"], [b""], dtypes=["float32"]),
    "MergeFrom": lambda run, path: run("MergeV2Checkpoints", [path], b"allowed/c"),
    "MergeInto": lambda run, path: run("MergeV2Checkpoints", [b"allowed/c"], path),
    "PrintV2": lambda run, path: run("PrintV2", b"new", output_stream=b"file://" + path),
}


def runner(*passed, allow_files=()):
    context = EagerContext(SessionOptions(allow_files=allow_files))
    context.files.call_inputs = lambda: passed
    return context.execute


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    """Two folders, each with a checkpoint `c` in both formats."""
    monkeypatch.chdir(tmp_path)
    for folder in (b"allowed", b"allowed_not"):
        for op in ("SaveV2", "Save"):
            OPS[op](runner(allow_files=tmp_path), folder + b"/c")


def make_links():
    """From the allowed folder to the other."""
    symlink("../allowed_not", "allowed/folder")
    for suffix in ("", ".index", ".data-00000-of-00001"):
        symlink(f"../allowed_not/c{suffix}", f"allowed/link{suffix}")


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize(
    "path",
    [b"allowed_not/c", b"allowed/../allowed_not/c", b"allowed/folder/c", b"allowed/link", b"allowed", b"allowed/c\0"],
)
def test_no_path_leads_out_of_an_allowed_folder(tmp_path, op, path):
    if b"folder" in path or b"link" in path:
        make_links()
    before = snapshot(tmp_path)
    with pytest.raises(FileAccessError, match="allow_files"):
        OPS[op](runner(b"", allow_files="allowed"), path)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize(
    "path", [b"allowed/c2", b"allowed/c/../d", b"allowed/c_temp/d", b"allowed/c_temp/part/../../d"]
)
def test_a_passed_path_does_not_stand_for_its_neighbours(op, path):
    with pytest.raises(FileAccessError):
        OPS[op](runner(b"allowed/c"), path)


@pytest.mark.parametrize("pattern", [b"*/c", b"allowed*/c", b"allowed/*/c", b"allowed/l?nk", b"allowed/*/../allowed/c"])
def test_no_glob_leads_out(pattern):
    if pattern in (b"allowed/*/c", b"allowed/l?nk"):
        make_links()
    with pytest.raises(FileAccessError):
        OPS["Restore"](runner(allow_files="allowed"), pattern)


@pytest.mark.parametrize(("write", "read"), [("Save", "Restore"), ("SaveV2", "RestoreV2")])
@pytest.mark.parametrize("path", [b"c", b"allowed/../[odd] name", b"allowed/folder/d", b"not\xffutf8"])
def test_a_passed_path_may_be_anywhere(write, read, path):
    if b"folder" in path:
        make_links()
    if b"\xff" in path and sys.platform == "win32":
        with pytest.raises(InvalidArgumentError, match="not UTF-8"):
            OPS[write](runner(path), path)
        return
    OPS[write](runner(path), path)
    assert OPS[read](runner(path), path)[0].tolist() == W.tolist()
    with pytest.raises(FileAccessError):
        OPS[read](runner(), path)


def test_a_passed_glob_stands_for_its_matches_but_not_for_links():
    assert OPS["Restore"](runner(b"allowed_n*/[c]"), b"allowed_n*/[c]")[0].tolist() == W.tolist()
    make_links()
    with pytest.raises(FileAccessError):
        OPS["Restore"](runner(b"allowed/l?nk"), b"allowed/l?nk")


def test_a_passed_prefix_stands_for_what_savers_derive_from_it():
    run, part = runner(b"new/c"), b"new/c_temp/part-00000-of-00001"
    OPS["SaveV2"](run, part)
    run("MergeV2Checkpoints", [part], b"new/c")
    assert sorted(os.listdir("new")) == ["c.data-00000-of-00001", "c.index"]
    OPS["Save"](run, b"new/c-00000-of-00001")
    assert OPS["Restore"](run, b"new/c-?????-of-00001")[0].tolist() == W.tolist()
    with pytest.raises(FileAccessError):
        OPS["WriteFile"](run, b"new/c.index")


@pytest.mark.skipif(sys.platform != "win32", reason="other systems spell a path in one way")
@pytest.mark.parametrize("prefix", ["allowed/c", r"allowed\c", "ALLOWED/C", r"{}\allowed/c", r"\\?\{}\allowed\c"])
def test_windows_paths_in_any_spelling(prefix, tmp_path):
    prefix = prefix.format(tmp_path).encode()
    OPS["Save"](runner(allow_files="allowed"), b"allowed/c-00000-of-00001")
    pattern = prefix + b"-?????-of-00001"
    for run in runner(prefix), runner(prefix.replace(b"\\", b"/")), runner(pattern):
        assert OPS["Restore"](run, pattern)[0].tolist() == W.tolist()
    assert OPS["RestoreV2"](runner(prefix), prefix)[0].tolist() == W.tolist()


@pytest.mark.parametrize("op", ["SaveV2", "RestoreV2"])
def test_a_file_derived_from_a_passed_prefix_may_not_be_a_link(op):
    make_links()
    symlink("../allowed_not", "allowed/link_temp")
    for path in (b"allowed/link", b"allowed/link_temp/part"):
        with pytest.raises(FileAccessError):
            OPS[op](runner(b"allowed/link"), path)


def test_a_merge_leaves_an_allowed_folder_that_it_has_emptied():
    run = runner(b"c", allow_files="parts")
    OPS["SaveV2"](run, b"parts/a")
    run("MergeV2Checkpoints", [b"parts/a"], b"c")
    assert os.listdir("parts") == []


def test_whole_files_are_written_read_and_appended_to():
    run = runner(allow_files=["allowed"])
    run("WriteFile", b"allowed/a/b", b"\0\xff\0")
    OPS["PrintV2"](run, b"allowed/a/b")
    assert run("ReadFile", b"allowed/a/b")[0].item() == b"\0\xff\0new\n"
    with pytest.raises(NotFoundError, match="missing"):
        run("ReadFile", b"allowed/missing")


@pytest.mark.parametrize("op", ["ReadFile", "WriteFile", "Save", "Restore", "PrintV2"])
@pytest.mark.parametrize("make", ["mkdir", "mkfifo"])
def test_only_regular_files_are_opened(op, make):
    if not hasattr(os, make):
        pytest.skip("there are no named pipes")
    getattr(os, make)("special")
    with pytest.raises(InvalidArgumentError, match="not a regular file"):
        OPS[op](runner(b"special"), b"special")
