"""A pytest plugin, and helpers for tests of models. pytest loads it at every start, so it imports the rest on use."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from flexdelegate import protos
    from flexdelegate.delegate.data import DelegateData
    from flexdelegate.eager.context import EagerContext
    from flexdelegate.models.sources import Source
    from subgraphs import Model

_UPDATE = "--update-function-defs"
_configs: list[pytest.Config] = []
"""A stack, since a test may run pytest in its own process."""


def pytest_addoption(parser: pytest.Parser) -> None:
    text = "rewrite the files that assert_function_def_matches finds missing or different"
    parser.getgroup("flexdelegate").addoption(_UPDATE, action="store_true", help=text)


def pytest_configure(config: pytest.Config) -> None:
    _configs.append(config)
    config.add_cleanup(lambda: _configs.remove(config))


@pytest.fixture
def delegate_data() -> DelegateData:
    """A DelegateData that is prepared."""
    from flexdelegate import DelegateData, SessionOptions

    data = DelegateData()
    data.prepare(SessionOptions(intra_op_threads=2))
    return data


@pytest.fixture
def eager_context(delegate_data: DelegateData) -> EagerContext:
    """The eager context of `delegate_data`."""
    return delegate_data.eager_context


@pytest.fixture
def add_mul_model() -> Model:
    """A model with the subgraphs main, add_subgraph and mul_subgraph."""
    from subgraphs import Model, Subgraph, build_add, build_mul

    return Model([Subgraph("main"), build_add("add_subgraph"), build_mul("mul_subgraph")])


def one_op_model(op: str, /, *inputs: Any, output_dtypes: Sequence[str] | None = None, **attrs: Any) -> bytes:
    """A model of one Flex op, whose signature takes input_0, input_1, ... and gives output_0, output_1, ...

    Each input is a value, from which only the dtype and shape are taken, or a `subgraphs.Tensor`, which may be a
    constant or have dynamic dimensions. For a list argument, pass a list of them. Type attributes follow from them.
    """
    from dataclasses import replace

    from flexdelegate.flex_model import add_flex_op
    from flexdelegate.kernels.values import dtype_of, from_user
    from flexdelegate.protos.op_defs import op_def
    from subgraphs import Model, Signature, Subgraph, Tensor

    graph = Subgraph("main")

    def tensor(value: Any) -> Tensor:
        if not isinstance(value, Tensor):
            array = from_user(value)
            value = Tensor("", str(dtype_of(array)), array.shape)
        if value.data is None:
            value = replace(value, name=f"input_{len(graph.inputs)}")
            graph.inputs.append(value)
        return value

    definition = op_def(op)
    lists = {position for position, arg in enumerate(definition.inputs if definition else ()) if arg.count}
    groups = [[*map(tensor, value if position in lists else [value])] for position, value in enumerate(inputs)]
    graph.outputs += add_flex_op(graph, op, *groups, output_dtypes=output_dtypes, **attrs)
    for number, output in enumerate(graph.outputs):
        output.name = f"output_{number}"
    return Model([graph], {"serving_default": Signature.of(graph)}).to_bytes()


def assert_function_def_matches(
    function_def: protos.FunctionDef | None, path: str | os.PathLike[str], *, update: bool = False
) -> None:
    """Compare with a file in text format, as messages. `update`, or --update-function-defs, rewrites the file."""
    __tracebackhide__ = True
    from flexdelegate.tools.function_files import file_differences, write_function_def

    if function_def is None:
        raise AssertionError(f"there is no FunctionDef to compare with {path}: it was not registered")
    differences = file_differences(function_def, path)
    if differences and (update or (_configs and _configs[-1].getoption(_UPDATE))):
        write_function_def(function_def, path)
    elif differences:
        heading = f"the FunctionDef differs from {path} (pytest {_UPDATE} rewrites it):"
        raise AssertionError("\n  ".join([heading, *differences]))


def assert_models_close(
    model: Source | Model,
    reference: Source | Model,
    inputs: Mapping[str, Any] | None = None,
    *,
    threshold: float | None = None,
    **options: Any,
) -> None:
    """What `flexdelegate verify --against` checks. `options` are those of `tools.inputs.InputOptions`."""
    __tracebackhide__ = True
    from flexdelegate.tools.inputs import InputOptions
    from flexdelegate.tools.verification import verify
    from subgraphs import Model

    ours, theirs = (x.to_bytes() if isinstance(x, Model) else x for x in (model, reference))
    [check] = verify(ours, InputOptions(values=inputs or {}, **options), against=theirs, threshold=threshold).checks
    if not check.passed:
        raise AssertionError("\n  ".join(["the models differ:", *(str(x) for x in check.outputs if not x.passed)]))


def evaluate_nodes(graph: Any, fetches: Sequence[str], feeds: Mapping[str, Any] | None = None) -> Any:
    """The values of a GraphDef's nodes, from one run of a fresh session."""
    from flexdelegate import Session

    with Session(graph) as session:
        return session.run(fetches, feeds)
