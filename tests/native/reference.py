"""The few builtins that the random loops hold, in NumPy."""

import numpy as np

from subgraphs import Model


class Reference:
    """It shares no memory between tensors, so no write in place can go wrong in it."""

    def __init__(self, content):
        self.main = Model.read(content).subgraphs[0]

    def __call__(self, feeds):
        return self.call(self.main, [feeds[x.name] for x in self.main.inputs])

    def call(self, graph, arguments):
        values = dict(zip(graph.inputs, arguments))

        def value(x):
            return values[x] if x.data is None else x.array()

        for op in graph.ops:
            values.update(zip(op.outputs, self.step(op, op.options, [*map(value, op.inputs)])))
        return [np.asarray(value(x)) for x in graph.outputs]

    def step(self, op, options, xs):
        if op.name == "WHILE":
            while self.call(options["condSubgraphIndex"], xs)[0]:
                xs = self.call(options["bodySubgraphIndex"], xs)
            return xs
        if op.name == "IF":
            return self.call(options["thenSubgraphIndex" if xs[0] else "elseSubgraphIndex"], xs[1:])
        if op.name == "DYNAMIC_UPDATE_SLICE":
            return [np.concatenate([xs[0][: xs[2][0]], xs[1], xs[0][xs[2][0] + 1 :]])]
        functions = {
            "ADD": np.add,
            "SUB": np.subtract,
            "NEG": np.negative,
            "ABS": np.abs,
            "TANH": np.tanh,
            "LESS": np.less,
            "EQUAL": np.equal,
            "FLOOR_MOD": np.mod,
            "TRANSPOSE": np.transpose,
            "PACK": lambda *items: np.stack(items),
            "CONCATENATION": lambda *parts: np.concatenate(parts),
            "GATHER": lambda x, i: x[i],
            "SLICE": lambda x, start, size: x[start[0] : start[0] + size[0]],
            "REVERSE_V2": lambda x, axes: np.flip(x, axes[0]),
            "BATCH_MATMUL": lambda x, y: x @ (y.T if options["adjY"] else y),
            "FULLY_CONNECTED": lambda x, weights, bias: x @ weights.T + bias,
        }
        return [functions[op.name](*xs)]
