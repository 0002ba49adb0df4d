"""The list of passes: its log, its failures, and its account in the manual."""

import logging

import pytest

import flexdelegate
from flexdelegate import bugs
from flexdelegate.lowering import pipeline
from flexdelegate.lowering.passes import closing
from tests.graphs import ROOT, python, running_sum


def test_the_log_tells_what_each_pass_changed(caplog):
    with caplog.at_level(logging.DEBUG, "flexdelegate.lowering"):
        flexdelegate.lower(running_sum())
    changes = dict(record.getMessage().split(": ") for record in caplog.records)
    assert "-1 FlexTensorListSetItem" in changes["draft"] and changes["name_tensors"] == "the same ops"


def test_a_failure_names_its_pass(monkeypatch):
    monkeypatch.setattr(closing, "close", lambda graph: [][0])
    with pytest.raises(bugs.Bug, match="the pass close failed with IndexError"):
        flexdelegate.lower(running_sum())


def test_what_was_imported_does_not_change_the_result():
    lower = "import flexdelegate; print(flexdelegate.lower('fixtures/models/audio_denoiser.tflite').content)"
    everything = """import importlib, pkgutil, flexdelegate.lowering as top
for found in pkgutil.walk_packages(top.__path__, "flexdelegate.lowering."): importlib.import_module(found.name)
"""
    assert python(lower) == python(everything + lower)


def test_the_manual_lists_every_pass_and_every_package():
    text = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    packages = [*(ROOT / "flexdelegate").glob("*/__init__.py"), *(ROOT / "flexdelegate/lowering").glob("*/__init__.py")]
    names = [*(step.name for step in pipeline.PASSES + pipeline.FILE_PASSES), *(path.parent.name for path in packages)]
    assert [name for name in names if f"`{name}`" not in text] == []
