"""Functions of floats against NumPy's in a wider type, over their whole range."""

import numpy as np
import pytest
from scipy import special

from tests.native.running import Generated
from tests.passes.nets import Dynamic

FUNCTIONS = {
    "EXP": np.exp,
    "LOG": np.log,
    "TANH": np.tanh,
    "LOGISTIC": special.expit,
    "ELU": lambda x: np.where(x < 0, np.expm1(x), x),
    "SIN": np.sin,
    "COS": np.cos,
    "SQRT": np.sqrt,
    "RSQRT": lambda x: 1 / np.sqrt(x),
    "RELU": lambda x: np.maximum(x, 0),
    "RELU6": lambda x: np.clip(x, 0, 6),
    "ROUND": np.rint,
    "SIGN": np.sign,
}
ENDS = [0.0, -0.0, 1, -1, 0.5, 2, -2, 3, -3, 2.5, np.inf, -np.inf, np.nan]


def spread(dtype):
    """Subnormal numbers are left out, since the runtime flushes them."""
    info, random = np.finfo(dtype), np.random.default_rng(0)
    sizes = np.exp(random.uniform(np.log(info.tiny), np.log(info.max), 2000))
    edges = np.log(info.max) * np.linspace(0.97, 1.03, 101)
    return np.concatenate([sizes, -sizes, random.normal(0, 5, 2000), edges, -edges, ENDS]).astype(dtype)


def computed(net, level, name, *arrays, **options):
    inputs = [net.input(*map(Dynamic, x.shape), dtype=x.dtype.name, value=x) for x in arrays]
    generated = Generated(net.content(net.op(name, *inputs, **options)), level)
    assert not generated.left
    return generated(net.feeds)[0]


def assert_within(got, want, units, floor=0.0):
    info = np.finfo(got.dtype)
    np.testing.assert_allclose(got, want.astype(got.dtype), units * info.eps, max(4 * info.tiny, floor))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_is_right_to_a_few_units_in_the_last_place(net, level, name, dtype):
    x = spread(dtype)
    assert_within(computed(net, level, name, x), FUNCTIONS[name](x.astype(np.float64)), 4)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["POW", "MAXIMUM", "MINIMUM", "DIV", "FLOOR_MOD"])
def test_a_function_of_two_is_right_at_the_ends_too(net, level, name):
    x = np.float32([*ENDS, *np.random.default_rng(0).normal(0, 9, 40)])
    function = {"POW": np.power, "DIV": np.divide, "FLOOR_MOD": np.mod}.get(name) or getattr(np, name.lower())
    assert_within(computed(net, level, name, x[:, None], x), function(np.float64(x[:, None]), np.float64(x)), 4)


def test_gelu_is_right(net, level):
    x = np.float32([*np.linspace(-12, 12, 2001), 1e30, -1e30, np.inf, np.nan])
    assert_within(computed(net, level, "GELU", x), x * special.ndtr(np.float64(x)), 8, floor=3e-7)


@pytest.mark.parametrize("name", ["SUM", "REDUCE_MAX", "REDUCE_MIN", "SOFTMAX", "LOG_SOFTMAX"])
def test_one_nan_anywhere_comes_through_a_reduction(net, level, name):
    x = net.input(37, 37, value=np.where(np.eye(37), np.nan, 1))
    y = net.op(name, x, beta=1.0) if name == "SOFTMAX" else net.op(name, x, *[] if "SOFTMAX" in name else [1])
    assert np.isnan(Generated(net.content(y), level)(net.feeds)[0]).all()
