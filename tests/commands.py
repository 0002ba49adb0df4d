"""Running the commands, as processes and in this one."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from typing import NamedTuple

import pytest
from click.testing import CliRunner

from flexdelegate.cli import main
from subgraphs import Subgraph
from tests.graphs import ROOT, builtin, const, finished, flex

DEMO = ROOT / "flexdelegate" / "demo_lstm.tflite"
MODELS = ROOT / "fixtures" / "models"
GRAPHS = ROOT / "fixtures" / "graphs"


class Done(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        def refuse(constant):
            raise ValueError(f"{constant} is not JSON")

        return json.loads(self.out, parse_constant=refuse)

    @property
    def rows(self):
        return [" ".join(line.split()) for line in self.out.splitlines()]

    @property
    def error(self):
        """The one line of a failure. A runtime announces its own delegates."""
        [line] = [line for line in self.err.splitlines() if not line.startswith("INFO: ")]
        return line


def process(*args, status=0, cwd=ROOT, **environment):
    command = [sys.executable, "-m", "flexdelegate", *map(str, args)]
    done = subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True, timeout=120)
    return _checked(Done(done.returncode, done.stdout, done.stderr), status)


def invoke(*args, status=0):
    result = CliRunner().invoke(main, [*map(str, args)], catch_exceptions=False)
    return _checked(Done(result.exit_code, result.stdout, result.stderr), status)


def _checked(done, status):
    assert done.status == status and "Traceback" not in done.err, done.out + done.err
    return done


def saved(folder, content, name="model.tflite"):
    (folder / name).write_bytes(content)
    return folder / name


def symlink(target, path):
    """Skips the test where links cannot be made. Wine claims to have made them."""
    with suppress(OSError):
        os.symlink(target, path)
    if not os.path.islink(path):
        pytest.skip("symbolic links cannot be made here")


def erf_plus(offset, shape=(None, 3)):
    graph = Subgraph("main")
    y = flex(graph, "Erf", graph.add_input("x", "float32", shape))
    return finished(graph, y=builtin(graph, "ADD", y, const(offset, "float32"), shape=shape))


def unknown_op(name="Mystery"):
    graph = Subgraph("main")
    return finished(graph, y=flex(graph, name, graph.add_input("x", "float32", (2,)), output_dtypes=["float32"]))
