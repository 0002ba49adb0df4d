"""Lowered tf.data pipelines, against the same pipelines written with Python's iterators."""

import itertools
import random

import numpy as np
import pytest

import flexdelegate
from flexdelegate.flex_model import add_flex_op
from flexdelegate.protos.convert import Function
from flexdelegate.protos.dtypes import DType
from subgraphs import Model, Signature, Subgraph, Tensor
from tests.oracle.models import INSTALLED_RUNTIMES, stock


def builtin(graph, name, *inputs, dtype="float32", shape=None, **options):
    tensors = [x if isinstance(x, Tensor) else Tensor.constant(x) for x in inputs]
    return graph.add_op(name, tensors, [Tensor("", dtype, shape)], **options).outputs[0]


def total(graph, x, rank):
    return builtin(graph, "SUM", x, np.arange(rank, dtype=np.int32), shape=()) if rank else x


class Pipeline:
    """Builds a model and its reference side by side. Elements are single float32 tensors."""

    def __init__(self, length=None):
        self.main = Subgraph("main")
        self.graphs, self.rank = [self.main], 1
        self.dataset = self.op("TensorSliceDataset", [self.main.add_input("x", "float32", (length, 2))])
        self.count = self.main.add_input("count", "int64")
        self.reference = lambda x, count: iter(x)

    def op(self, name, *inputs, graph=None, **attrs):
        types = {} if name == "TensorSliceDataset" else {"output_types": [DType.FLOAT32]}
        return add_flex_op(graph or self.main, name, *inputs, output_shapes=[None], **types, **attrs)[0]

    def function(self, body, *ranks):
        graph = Subgraph(f"function_{len(self.graphs)}")
        graph.outputs = [body(graph, *(graph.add_input("", "float32", (None,) * rank) for rank in ranks))]
        self.graphs.append(graph)
        return Function(graph.name)

    def then(self, dataset, transform):
        before = self.reference
        self.dataset = dataset
        self.reference = lambda x, count: transform(lambda: before(x, count), count)
        return self

    def above(self, least):
        def body(graph, x):
            return builtin(graph, "GREATER", total(graph, x, self.rank), np.float32(least), dtype="bool", shape=())

        return self.function(body, self.rank)

    def map(self):
        f = self.function(lambda graph, x: builtin(graph, "SUB", np.float32(1), x), self.rank)
        return self.then(self.op("MapDataset", self.dataset, [], f=f), lambda items, _: (1 - x for x in items()))

    def filter(self):
        dataset = self.op("FilterDataset", self.dataset, [], predicate=self.above(0))
        return self.then(dataset, lambda items, _: (x for x in items() if x.sum() > 0))

    def take_while(self):
        dataset = self.op("TakeWhileDataset", self.dataset, [], predicate=self.above(-5))
        return self.then(dataset, lambda items, _: itertools.takewhile(lambda x: x.sum() > -5, items()))

    def counted(self, name, count, transform, *more):
        """A count of None is the model's input."""
        dataset = self.op(name, self.dataset, self.count if count is None else Tensor.constant(np.int64(count)), *more)
        return self.then(dataset, lambda items, given: transform(items, given if count is None else count))

    def take(self, count):
        return self.counted("TakeDataset", count, lambda items, n: itertools.islice(items(), None if n < 0 else n))

    def repeat(self, count):
        def repeated(items, n):
            return itertools.cycle(items()) if n < 0 else (x for _ in range(n) for x in items())

        return self.counted("RepeatDataset", count, repeated)

    def batch(self, size, drop):
        def batches(items, n):
            stream = items()
            while len(group := list(itertools.islice(stream, n))) >= (n if drop else 1):
                yield np.stack(group)

        self.rank += 1
        return self.counted("BatchDatasetV2", size, batches, Tensor.constant(np.bool_(drop)))

    def flat_map(self):
        f = self.function(lambda graph, x: self.op("TensorSliceDataset", [x], graph=graph), self.rank)
        self.rank -= 1
        return self.then(self.op("FlatMapDataset", self.dataset, [], f=f), lambda items, _: itertools.chain(*items()))

    def concatenate(self):
        dataset = self.op("ConcatenateDataset", self.dataset, self.dataset)
        return self.then(dataset, lambda items, _: itertools.chain(items(), items()))

    def tuned(self):
        """Through the ops that leave the elements as they are."""
        names = Tensor.constant(np.array([], object))
        dataset = self.op("OptimizeDatasetV2", self.op("ModelDataset", self.dataset), names, names, names)
        [wrapped] = add_flex_op(self.main, "WrapDatasetVariant", self.op("FinalizeDataset", dataset))
        [self.dataset] = add_flex_op(self.main, "UnwrapDatasetVariant", wrapped)
        return self

    def reduced(self):
        def step(graph, state, x):
            mixed = builtin(graph, "ADD", builtin(graph, "MUL", state, np.float32(3)), total(graph, x, self.rank))
            return builtin(graph, "FLOOR_MOD", mixed, np.float32(1009), shape=())

        start, f = Tensor.constant(np.float32(1)), self.function(step, 0, self.rank)
        self.main.outputs = [self.op("ReduceDataset", self.dataset, [start], [], f=f)]
        return Model(self.graphs, {"run": Signature.of(self.main)}).to_bytes()

    def expected(self, x, count):
        state = 1
        for element in self.reference(x, count):
            state = (3 * state + element.sum()) % 1009
        return state


def random_pipeline(rng, length):
    pipeline, is_ragged = Pipeline(length), False
    for _ in range(rng.randint(1, 4)):
        kind = rng.choice(["map", "filter", "take_while", "take", "repeat", "endless", "batch", "batch", "flat_map"])
        if kind == "take":
            pipeline.take(rng.choice([-1, 0, 4, 2**40, None]))
        elif kind == "repeat":
            pipeline.repeat(rng.choice([0, 1, 3]))
        elif kind == "endless":
            pipeline.repeat(rng.choice([-1, None])).take(11)
        elif kind == "batch" and not is_ragged and pipeline.rank < 3:
            drop = rng.random() < 0.4
            pipeline, is_ragged = pipeline.batch(rng.choice([1, 3, 5]), drop), not drop
        elif kind == "flat_map" and pipeline.rank:
            pipeline, is_ragged = pipeline.flat_map(), False
        elif kind in ("map", "filter", "take_while"):
            getattr(pipeline, kind)()
    return pipeline


@pytest.mark.parametrize("seed", range(120))
def test_random_pipeline_is_lowered_and_right(seed):
    rng = random.Random(seed)
    length = rng.choice([None, None, 2, 15, 17])
    pipeline = random_pipeline(rng, length)
    lowered = flexdelegate.lower(pipeline.reduced())
    assert lowered.remaining == []
    for runtime in INSTALLED_RUNTIMES:
        run = stock(lowered.content, runtime).get_signature_runner()
        for rows, count in ((7, 2), (0, -1), (1, 3), (30, -1), (15, 0)):
            x = np.random.default_rng(seed).integers(-3, 5, (length or rows, 2)).astype(np.float32)
            [got] = run(x=x, count=np.array(count)).values()
            assert got == pipeline.expected(x, count), (runtime, rows, count)


@pytest.mark.parametrize("size", [1, 3, 7, 100])
def test_batch_size_from_an_input(size):
    pipeline = Pipeline().map().batch(None, False)
    run = stock(flexdelegate.lower(pipeline.reduced()).content, INSTALLED_RUNTIMES[0]).get_signature_runner()
    x = np.arange(14, dtype=np.float32).reshape(7, 2)
    assert list(run(x=x, count=np.array(size)).values()) == [pipeline.expected(x, size)]


@pytest.mark.parametrize("runtime", INSTALLED_RUNTIMES)
@pytest.mark.parametrize("name", ["FULLY_CONNECTED", "BATCH_MATMUL"])
def test_products_that_leave_the_loop_survive_having_no_full_batch(name, runtime):
    matrix, pipeline = np.float32([[1, 2], [2, -1]]), Pipeline().batch(4, False)
    f = pipeline.function(lambda graph, x: builtin(graph, name, x, matrix), 2)
    pipeline.then(pipeline.op("MapDataset", pipeline.dataset, [], f=f), lambda items, _: (x @ matrix for x in items()))
    run = stock(flexdelegate.lower(pipeline.reduced()).content, runtime).get_signature_runner()
    for rows in (3, 9, 0, 4):
        x = np.arange(2 * rows, dtype=np.float32).reshape(rows, 2)
        assert list(run(x=x, count=np.array(0)).values()) == [pipeline.expected(x, 0)]


def reasons(content):
    return " ".join(left.reason for left in flexdelegate.lower(content).remaining)


def test_a_pipeline_that_never_ends_stays():
    assert "nothing ends its repeats" in reasons(Pipeline().repeat(-1).reduced())


def test_batches_of_batches_that_differ_in_size_stay():
    assert "differ in shape" in reasons(Pipeline(7).batch(3, False).batch(2, False).reduced())


def test_a_function_that_draws_random_numbers_stays():
    pipeline = Pipeline()
    f = pipeline.function(lambda graph, x: builtin(graph, "RANDOM_UNIFORM", np.int32([2]), shape=(2,), seed=1), 1)
    pipeline.dataset = pipeline.op("MapDataset", pipeline.dataset, [], f=f)
    assert "state of its own" in reasons(pipeline.batch(3, False).reduced())


@pytest.mark.parametrize("other", [2, 4])
def test_components_of_different_lengths_fail_as_in_tensorflow(other):
    pipeline = Pipeline()
    main = pipeline.main
    main.ops.clear()
    components = [main.inputs[0], main.add_input("y", "float32", (None,))]
    [pairs] = add_flex_op(main, "TensorSliceDataset", components, output_shapes=[None, None])
    f = pipeline.function(lambda graph, x, y: builtin(graph, "ADD", x, y), 1, 0)
    pipeline.dataset = pipeline.op("MapDataset", pairs, [], f=f)
    run = stock(flexdelegate.lower(pipeline.reduced()).content, INSTALLED_RUNTIMES[0]).get_signature_runner()
    inputs = {"x": np.ones((3, 2), np.float32), "count": np.array(0)}
    assert list(run(**inputs, y=np.ones(3, np.float32)).values()) == [((3 + 4) * 3 + 4) * 3 + 4]
    with pytest.raises(RuntimeError, match="GATHER"):
        run(**inputs, y=np.ones(other, np.float32))
