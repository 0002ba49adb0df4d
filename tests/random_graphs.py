"""Random graphs of builtins around one Flex op, rich in the patterns that the simplifiers look for."""

import random

import numpy as np

from subgraphs import Subgraph, Tensor, schema
from tests.graphs import builtin, const, finished, flex

# A size is a vector, with its value in each of the calls.
CALLS = 3
DYNAMIC = [(3, 1, 2), (2, 4, 1)]
ONE = (1,) * CALLS
MAX_RANK = 5
MAX_ELEMENTS = 2000


def fixed(size):
    return (size,) * CALLS


def declared(size):
    return size[0] if len(set(size)) == 1 else None


def product(sizes):
    return tuple(np.prod([ONE, *sizes], axis=0).tolist())


def shifted(size, by):
    return tuple(n + by for n in size)


class RandomGraph:
    """One seed gives one graph. Without `with_flex`, a builtin stands in for the Flex op."""

    def __init__(self, seed, with_flex):
        self.rng, self.values = random.Random(seed), np.random.default_rng(seed)
        self.graph, self.sizes = Subgraph("main"), {}
        rng = self.rng
        choices = [ONE, *map(fixed, (1, 2, 2, 3, 4, 4)), *DYNAMIC * rng.choice([0, 1, 2])]
        shape = rng.choices(choices, k=rng.choice([1, 2, 2, 3, 3, 4, 4, 4, 5]))
        x = self.graph.add_input("x", "float32", tuple(map(declared, shape)))
        self.sizes[x] = shape
        self.calls = [self.normal(*sizes) for sizes in zip(*shape)]
        count = rng.randint(3, 14)
        flex_at = rng.randrange(count)
        steps = [getattr(self, name) for name in _STEPS]
        favourites = rng.sample(steps, 4)
        for i in range(count):
            if i == flex_at:
                x = self.flex_op(x, with_flex)
            source = x if rng.random() < 0.85 else rng.choice([*self.sizes])
            if product(self.sizes[source]) < fixed(MAX_ELEMENTS):
                x = rng.choice(rng.choice([steps, favourites]))(source, self.sizes[source]) or x
        made = [y for y in self.sizes if y.producer]
        outputs = dict.fromkeys([x, *rng.sample(made, min(len(made), rng.choice([0, 0, 1, 2])))])
        self.content = finished(self.graph, **{f"y{i}": y for i, y in enumerate(outputs)})

    def normal(self, *shape):
        return self.values.normal(size=shape).astype(np.float32)

    def weights(self, *shape):
        return const(self.normal(*shape) / 2, "float32")

    def op(self, name, shape, *inputs, dtype="float32", **options):
        y = builtin(self.graph, name, *inputs, dtype=dtype, shape=tuple(map(declared, shape)), **options)
        if dtype == "float32":
            self.sizes[y] = list(shape)
        return y

    def flex_op(self, x, with_flex):
        """In this process CheckNumerics stays with the delegate, and so splits the graph."""
        name = self.rng.choice(["Sin", "Neg", "CheckNumerics"])
        is_copy = name == "CheckNumerics"
        if not with_flex:
            return self.op("MAXIMUM", self.sizes[x], x, x) if is_copy else self.op(name.upper(), self.sizes[x], x)
        y = flex(self.graph, name, x, **{"message": ""} if is_copy else {})
        y.shape, self.sizes[y] = x.shape, self.sizes[x]
        return y

    def vector(self, shape, x):
        """Sizes as converters write them: a constant, or picked from the shape of `x` and packed."""
        if all(map(declared, shape)):
            return const([*map(declared, shape)])
        own = self.op("SHAPE", [fixed(len(x.shape))], x, dtype="int32", outType=schema.TYPE_NUMBERS["int32"])

        def scalar(size):
            if declared(size):
                return const(size[0])
            at = self.sizes[x].index(size)
            bounds = map(const, ([at], [at + 1], [1]))
            return self.op("STRIDED_SLICE", [], own, *bounds, dtype="int32", shrinkAxisMask=1)

        return self.op("PACK", [fixed(len(shape))], *map(scalar, shape), dtype="int32", valuesCount=len(shape))

    def activation(self):
        return {"fusedActivationFunction": self.rng.choice([0, 0, 0, 1, 2, 3])}

    def axis(self, shape):
        """An axis, and one of its two spellings."""
        axis = self.rng.randrange(len(shape))
        return axis, axis - len(shape) * self.rng.randrange(2)

    def partner(self, shape):
        """A constant or an earlier tensor that broadcasts to `shape`."""
        fits = [
            y
            for y, sizes in self.sizes.items()
            if len(sizes) <= len(shape) and all(a in (b, ONE) for a, b in zip(sizes[::-1], shape[::-1]))
        ]
        if self.rng.random() < 0.5:
            return self.rng.choice(fits)
        tail = shape[self.rng.choice([-1, self.rng.randint(0, len(shape))]) :]
        sizes = [self.rng.choice([1, *[declared(size) or 1] * 3]) for size in tail]
        return (
            const(np.full(sizes, self.rng.randrange(2)), "float32") if self.rng.random() < 0.2 else self.weights(*sizes)
        )

    def unary(self, x, shape):
        return self.op(self.rng.choice(["RELU", "RELU6", "RELU_N1_TO_1", "TANH", "NEG", "ABS", "LOGISTIC"]), shape, x)

    def binary(self, x, shape):
        name = self.rng.choice(["ADD", "ADD", "MUL", "MUL", "SUB", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"])
        name = "SUB" if len(shape) > 4 and name in ("MUL", "SQUARED_DIFFERENCE") else name
        operands = self.rng.sample([x, self.partner(shape)], 2)
        return self.op(name, shape, *operands, **self.activation() if len(name) == 3 else {})

    def squared(self, x, shape):
        return len(shape) < 5 and self.op("POW", shape, self.op("TANH", shape, x), const(2, "float32"))

    def transpose(self, x, shape):
        order = self.rng.sample(range(len(shape)), len(shape))
        if len(shape) > 1 and self.rng.random() < 0.3:
            order = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
        return shape and self.op("TRANSPOSE", [shape[axis] for axis in order], x, const(order))

    def there_and_back(self, x, shape):
        if not (y := self.transpose(x, shape)):
            return None
        order = np.argsort(y.producer.inputs[1].array())
        for _ in range(self.rng.randrange(4)):
            y = self.rng.choice([self.unary, self.binary])(y, self.sizes[y])
        return self.op("TRANSPOSE", shape, y, const(order))

    def reshape(self, x, shape):
        new = [size for size in shape if size != ONE]
        if self.rng.random() < 0.3:
            self.rng.shuffle(new)
        if len(new) > 1 and self.rng.random() < 0.5:
            at = self.rng.randrange(len(new) - 1)
            new[at : at + 2] = [product(new[at : at + 2])]
        elif new and len(new) < MAX_RANK and declared(new[-1]) in (4, 6, 8):
            new[-1:] = [fixed(2), fixed(new[-1][0] // 2)]
        while len(new) < MAX_RANK and (not new or self.rng.random() < 0.3):
            new.insert(self.rng.randint(0, len(new)), ONE)
        unknown = [size for size in new if not declared(size)]
        if len(unknown) == 1 and self.rng.random() < 0.6:
            return self.op("RESHAPE", new, x, const([declared(size) or -1 for size in new]))
        return self.op("RESHAPE", new, x, self.vector(new, x)) if set(unknown) <= set(shape) else None

    def unit_axis(self, x, shape):
        if ONE in shape and self.rng.random() < 0.5:
            at = shape.index(ONE)
            return self.op("SQUEEZE", shape[:at] + shape[at + 1 :], x, squeezeDims=[at])
        at, spelled = self.axis([*shape, ONE])
        return len(shape) < MAX_RANK and self.op("EXPAND_DIMS", [*shape[:at], ONE, *shape[at:]], x, const(spelled))

    def reduce(self, x, shape):
        if not shape:
            return None
        axes, keep = dict(self.axis(shape) for _ in range(self.rng.randint(1, 2))), self.rng.random() < 0.5
        new = [ONE if at in axes else size for at, size in enumerate(shape) if keep or at not in axes]
        name = self.rng.choice(["SUM", "MEAN", "REDUCE_MAX", "REDUCE_MIN"])
        return self.op(name, new, x, const([*axes.values()]), keepDims=keep)

    def slice(self, x, shape):
        begin = [self.rng.choice([0, self.rng.randrange(min(size))]) for size in shape]
        counts = [self.rng.choice([-1, -1, self.rng.randint(1, min(size) - at)]) for size, at in zip(shape, begin)]
        new = [shifted(size, -at) if n < 0 else fixed(n) for size, at, n in zip(shape, begin, counts)]
        return shape and self.op("SLICE", new, x, const(begin), const(counts))

    def strided_slice(self, x, shape):
        picks = [np.s_[:], np.s_[:], np.s_[::-1], np.s_[::2], np.s_[:1], np.s_[-1:], np.s_[0:9], np.s_[-2::-1], 0, -1]
        index = self.rng.choices(picks, k=len(shape))
        new = [*zip(*[np.empty(sizes)[tuple(index)].shape for sizes in zip(*shape)])]
        if not shape or 0 in product(new):
            return None
        spans = [slice(pick, pick + 1) if type(pick) is int else pick for pick in index]
        flags = {
            "beginMask": [span.start is None for span in spans],
            "endMask": [span.stop is None for span in spans],
            "shrinkAxisMask": [type(pick) is int for pick in index],
        }
        masks = {name: sum(bit << i for i, bit in enumerate(bits)) for name, bits in flags.items()}
        bounds = zip(*[(span.start or 0, span.stop or 0, span.step or 1) for span in spans])
        return self.op("STRIDED_SLICE", new, x, *map(const, bounds), **masks)

    def gather(self, x, shape):
        if not shape:
            return None
        at, spelled = self.axis(shape)
        return self.op(
            "GATHER", shape[:at] + shape[at + 1 :], x, const(self.rng.randrange(min(shape[at]))), axis=spelled
        )

    def spread(self, x, shape):
        times = [self.rng.choice([1, 1, 2]) for _ in shape]
        if shape and self.rng.random() < 0.3:
            return self.op("TILE", [product([size, fixed(n)]) for size, n in zip(shape, times)], x, const(times))
        if shape and self.rng.random() < 0.3:
            pads = const([[n - 1, 0] for n in times])
            return self.op("PAD", [shifted(size, n - 1) for size, n in zip(shape, times)], x, pads)
        wide = shape and self.op("BROADCAST_TO", shape, self.partner(shape), self.vector(shape, x))
        return wide and self.op(self.rng.choice(["ADD", "SUB", "MUL"]), shape, *self.rng.sample([x, wide], 2))

    def join(self, x, shape):
        parts = [x, self.rng.choice([y for y, sizes in self.sizes.items() if sizes == shape])]
        if len(shape) < MAX_RANK and (not shape or self.rng.random() < 0.4):
            at, spelled = self.axis([*shape, ONE])
            return self.op("PACK", [*shape[:at], fixed(2), *shape[at:]], *parts, axis=spelled, valuesCount=2)
        at, spelled = self.axis(shape)
        new = [*shape[:at], product([shape[at], fixed(2)]), *shape[at + 1 :]]
        y = self.op("CONCATENATION", new, *parts, axis=spelled)
        if not declared(shape[at]) or self.rng.random() < 0.5:
            return y
        begin = [self.rng.randint(0, shape[at][0]) * (axis == at) for axis in range(len(shape))]
        return self.op("SLICE", shape, y, const(begin), const([declared(size) or -1 for size in shape]))

    def split(self, x, shape):
        at, spelled = self.axis(shape or [ONE])
        if not shape or not (size := declared(shape[at])) or size > 8:
            return None
        if size > 1 and self.rng.random() < 0.5:
            first = self.rng.randrange(1, size)
            shapes = [[*shape[:at], fixed(n), *shape[at + 1 :]] for n in (first, size - first)]
            name, inputs, options = "SPLIT_V", [x, const([first, -1]), const(spelled)], {"numSplits": 2}
        else:
            shapes = [shape[:at] + shape[at + 1 :]] * size
            name, inputs, options = "UNPACK", [x], {"num": size, "axis": spelled}
        parts = {Tensor("", "float32", tuple(map(declared, sizes))): sizes for sizes in shapes}
        self.sizes |= parts
        return self.rng.choice(self.graph.add_op(name, inputs, [*parts], **options).outputs)

    def select(self, x, shape):
        if len(shape) > 4:  # GREATER aborts if it must broadcast these.
            return None
        test = self.partner(shape)
        if shape and self.rng.random() < 0.3:
            rows = [shape[0], *[ONE] * (len(shape) - 1)]
            test = self.op("SLICE", rows, x, const([0] * len(shape)), const([-1, *[1] * (len(shape) - 1)]))
        mask_shape = self.sizes.get(test) or [*map(fixed, test.shape)]
        # No value is near this threshold by construction, as 0 and 1 would be.
        mask = self.op("GREATER", mask_shape, test, const(0.1234, "float32"), dtype="bool")
        return self.op("SELECT_V2", shape, mask, x, self.partner(shape))

    def matmul(self, x, shape):
        if len(shape) < 2:
            return None
        adj_x, adj_y = self.rng.random() < 0.5, self.rng.random() < 0.5
        rows, inner = shape[-2:][:: -1 if adj_x else 1]
        fits = [y for y, sizes in self.sizes.items() if sizes[:-2] in ([], shape[:-2]) and sizes[1:]]
        fits = [y for y in fits if self.sizes[y][-1 if adj_y else -2] == inner]
        if fits:
            y = self.rng.choice(fits)
            columns = self.sizes[y][-2 if adj_y else -1]
        elif declared(inner):
            y, columns = self.weights(*[inner[0], 3][:: -1 if adj_y else 1]), fixed(3)
        else:
            return None
        return self.op("BATCH_MATMUL", [*shape[:-2], rows, columns], x, y, adjX=adj_x, adjY=adj_y)

    def layer(self, x, shape):
        if len(shape) < 2 or not (depth := declared(shape[-1])):
            return None
        width, keep = self.rng.choice([1, 2, 4]), self.rng.random() < 0.5
        options, new = self.activation(), [*shape[:-1], fixed(width)]
        windows = {"strideH": 1, "strideW": 1, "dilationHFactor": 1, "dilationWFactor": 1, **options}
        if len(shape) == 4 and self.rng.random() < 0.4:
            # With a filter of 2 by 2, tflite-runtime's own kernel is wrong on an image of that size.
            return self.op("CONV_2D", new, x, self.weights(width, 3, 2, depth), self.weights(width), **windows)
        if len(shape) == 4 and self.rng.random() < 0.4:
            inputs = x, self.weights(1, 2, 2, depth), self.weights(depth)
            return self.op("DEPTHWISE_CONV_2D", shape, *inputs, depthMultiplier=1, **windows)
        if len(shape) == 2 and self.rng.random() < 0.3:
            return self.op("FULLY_CONNECTED", [fixed(width), shape[0]], self.weights(width, depth), x, None, **options)
        inputs = x, self.weights(width, depth), self.rng.choice([None, self.weights(width)])
        new = new if keep else [product(shape[:-1]), fixed(width)]
        return self.op("FULLY_CONNECTED", new, *inputs, keepNumDims=keep, **options)

    def layer_and_more(self, x, shape):
        y = self.layer(x, shape)
        for step in self.rng.choices([self.reshape, self.binary, self.binary, self.unary, self.layer], k=3):
            y = y and (step(y, self.sizes[y]) or y)
        return y

    def gates(self, x, shape):
        if not (first := self.layer(x, shape)) or first.producer.inputs[0] is not x:
            return first
        op = first.producer
        inputs = [y and self.weights(*y.shape) for y in op.inputs[1:]]
        return self.op("MUL", self.sizes[first], first, self.op(op.name, self.sizes[first], x, *inputs, **op.options))

    def attention(self, x, shape):
        for step in self.transpose, self.matmul, self.rng.choice([self.binary, self.transpose]), self.transpose:
            x = step(x, self.sizes[x]) or x
        return x

    def upsample(self, x, shape):
        if len(shape) != 4 or not all(map(declared, shape[1:3])):
            return None
        size = [n[0] * self.rng.randint(1, 3) for n in shape[1:3]]
        options = {"halfPixelCenters": self.rng.random() < 0.5}
        return self.op("RESIZE_NEAREST_NEIGHBOR", [shape[0], *map(fixed, size), shape[3]], x, const(size), **options)


_STEPS = """unary binary binary squared transpose transpose there_and_back reshape unit_axis reduce reduce slice
    strided_slice gather spread join split select gates attention matmul layer layer_and_more upsample""".split()
