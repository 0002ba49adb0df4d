"""TensorFlow's stateless random ops. No builtin gives their streams."""

from __future__ import annotations

import math

from flexdelegate.kernels.random import philox
from flexdelegate.native import maths, tensors
from flexdelegate.native.ints import Int, product
from flexdelegate.native.nests import Point
from flexdelegate.native.numbers import Num, counting
from flexdelegate.native.table import row
from flexdelegate.native.tensors import Lazy, Uniform, View
from flexdelegate.native.translator import Translator
from subgraphs import Operator, Tensor

_INTEGERS = frozenset(["int32", "int64"])
_Stream = tuple[Num, Num, Num]
"""A key, and the two halves of a counter."""


def _from_seed(t: Translator, seed: Tensor) -> _Stream:
    low, high = (t.element(t[seed], i).to("int64").to("uint64") for i in (0, 1))
    key, upper = philox.rounds(low, high, philox.SEED_SCRAMBLING_KEY, 1)
    return key, t.code.number(0, "uint64"), upper


def _from_key(t: Translator, key: Tensor, counter: Tensor, algorithm: Tensor) -> _Stream:
    number = t.element(t[algorithm])
    t.code.require(number.equals(philox.PHILOX) | number.equals(philox.AUTO_SELECT), "the algorithm is not Philox")
    return t.element(t[key]), t.element(t[counter], 0), t.element(t[counter], 1)


@row(
    "FlexStatelessRandomGetKeyCounter FlexStatelessRandomGetKeyCounterAlg",
    _INTEGERS,
    when=lambda op: op.inputs[0].shape == (2,),
)
def key_and_counter(t: Translator, op: Operator) -> list[Lazy]:
    key, *halves = _from_seed(t, op.inputs[0])
    counter = t.new((2,), "uint64")
    for i, half in enumerate(halves):
        t.set_element(counter, [i], half)
    results: list[Lazy] = [Uniform("uint64", (1,), key), counter, Uniform("int32", (), philox.PHILOX)]
    return results[: len(op.outputs)]


def _words(t: Translator, stream: _Stream, count: Int) -> View:
    code, (key, start, upper) = t.code, stream
    lanes = 2 * code.machine.lanes("float64")  # Two registers at once hide the time that a product takes.
    groups = code.divide(count + 4 * lanes - 1, 4 * lanes)
    halves = t.new((groups, 2 * lanes), "uint64")
    with code.loop(groups) as group:
        low = start + counting(code.text, lanes, "uint64") + group * lanes
        low, high = philox.rounds(low, upper + (low < start).to("uint64"), key, 1)
        t.write(
            halves, Point((group, 0), 2 * lanes), low.shuffled(high, [i + j for i in range(lanes) for j in (0, lanes)])
        )
    t.use(halves)
    return View.of(halves.buffer, "uint32", (count,))


def _uniform(word: Num) -> Num:
    """Random bits become the mantissa of 1.0."""
    return (word & 0x7FFFFF | 0x3F800000).bits_as("float32") - 1


def _normal(t: Translator, stream: _Stream, count: Int) -> Lazy:
    """Box-Muller, on pairs of words."""
    pairs = t.code.divide(count + 1, 2)
    words = View.of(_words(t, stream, 2 * pairs).buffer, "uint64", (pairs,))
    result = t.new((pairs,), "uint64")

    def pair(both: Num) -> Num:
        radius = (maths.log(_uniform(both.to("uint32")).at_least(1e-7)) * -2).call("sqrt")
        angle = (_uniform((both >> 32).to("uint32")).to("float64") * (2 * math.pi)).to("float32")
        first, second = ((radius * maths.sine(angle, turns)).bits_as("uint32").to("uint64") for turns in (0, 1))
        return first | second << 32

    t.assign(result, t.map(pair, words))
    return View.of(result.buffer, "float32", (count,))


def _is_plain_draw(op: Operator) -> bool:
    shapes = [x.shape for x in op.inputs[1:]]
    return op.outputs[0].dtype == "float32" and len(op.inputs[0].shape) == 1 and shapes in ([(2,)], [(1,), (2,), ()])


@row("FlexStatelessRandomUniform FlexStatelessRandomUniformV2", _INTEGERS, sizes=[0], when=_is_plain_draw)
@row("FlexStatelessRandomNormal FlexStatelessRandomNormalV2", _INTEGERS, sizes=[0], when=_is_plain_draw)
def draw(t: Translator, op: Operator) -> Lazy:
    shape = t.fit(op.outputs[0], t.ints(op.inputs[0]))
    stream = _from_key(t, *op.inputs[1:]) if op.name.endswith("V2") else _from_seed(t, op.inputs[1])
    if "Normal" in op.name:
        return t.reshape(_normal(t, stream, product(shape)), shape)
    return t.map(_uniform, tensors.reshaped(_words(t, stream, product(shape)), shape), dtype="float32", cost=2)
