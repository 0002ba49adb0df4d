"""A function under construction: its loops, branches, checks and memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from flexdelegate.lowering.target import Declined
from flexdelegate.native.ints import Int, Ints, Poly, exact_quotient
from flexdelegate.native.machine import Machine
from flexdelegate.native.numbers import SIZES, Num, counting, literal, suffix, type_text
from flexdelegate.native.text import Text

Test = bool | Num
"""Known now, or when the code runs."""


class Variable:
    """LLVM keeps it in a register."""

    def __init__(self, text: Text, dtype: str, lanes: int = 1) -> None:
        self.text, self.dtype, self.lanes, self.slot = text, dtype, lanes, text.fresh()
        text.start.append(f"{self.slot} = alloca {type_text(dtype, lanes)}")

    def get(self) -> Num:
        name = self.text.value(f"load {type_text(self.dtype, self.lanes)}, ptr {self.slot}")
        return Num(self.text, name, self.dtype, self.lanes)

    def set(self, value: Any) -> None:
        number = Num(self.text, "0", self.dtype).like(value)
        self.text.lines.append(f"store {number.spread(self.lanes)}, ptr {self.slot}")


class Code:
    def __init__(self, machine: Machine, declarations: dict[str, str]) -> None:
        self.machine, self.text = machine, Text(declarations)
        self.subject = ""
        """What the messages of failed checks begin with."""
        self.failures: dict[str, str] = {}
        """For each message, the label to go to."""
        self.flags: set[Int] = set()
        """Sizes that are known to be 0 or 1."""

    # Values.

    def number(self, value: Any, dtype: str = "int64") -> Num:
        if isinstance(value, Poly):
            return Num(self.text, self.text.integer(value), "int64").to(dtype)
        return value if isinstance(value, Num) else literal(self.text, value, dtype)

    def settled(self, size: Int) -> Int:
        """A sum as one value. Sizes are multiplied with each other, and products of sums would grow without bound."""
        return self.number(size).as_int() if isinstance(size, Poly) and len(size.terms) > 1 else size

    def variable(self, first: Any, dtype: str = "int64", lanes: int = 1) -> Variable:
        variable = Variable(self.text, dtype, lanes)
        variable.set(first)
        return variable

    def less(self, first: Int, second: Int) -> Test:
        difference = first - second
        return difference < 0 if isinstance(difference, int) else self.number(first) < second

    def equal(self, first: Int, second: Int) -> Test:
        difference = first - second
        return difference == 0 if isinstance(difference, int) else self.number(first).equals(second)

    def choose(self, test: Test, chosen: Int, otherwise: Int) -> Int:
        if isinstance(test, bool) or chosen == otherwise:
            return otherwise if test is False else chosen
        return test.where(self.number(chosen), otherwise).as_int()

    def least(self, first: Int, second: Int) -> Int:
        return self.choose(self.less(first, second), first, second)

    def most(self, first: Int, second: Int) -> Int:
        return self.choose(self.less(first, second), second, first)

    def divide(self, value: Int, divisor: Int) -> Int:
        """Rounded down, for a value that is not negative and a divisor that is positive."""
        if isinstance(value, int) and isinstance(divisor, int):
            return value // divisor
        exact = exact_quotient(value, divisor)
        return self.number(value).binary("udiv", divisor).as_int() if exact is None else exact

    # Checks.

    def require(self, test: Test, message: str) -> None:
        """The function fails unless the test holds. One that cannot hold is left to the runtime, to say so itself."""
        if test is False:
            raise Declined(f"{self.subject}: {message}")
        if test is not True:
            failure = self.failures.setdefault(f"{self.subject}: {message}", self.text.fresh("fail"))
            self._branch(test, passed := self.text.fresh("ok"), failure)
            self.text.label(passed)

    def require_equal(self, first: Int, second: Int, message: str = "its operands' shapes do not agree") -> None:
        self.require(self.equal(first, second), message)

    def require_below(self, value: Int, limit: Int, message: str = "an index is out of range") -> None:
        """And not negative. The limit is not negative."""
        if isinstance(value, int) and isinstance(limit, int):
            self.require(0 <= value < limit, message)
        else:
            self.require(self.number(value).binary("icmp ult", limit, "bool"), message)

    # Control.

    def _branch(self, test: Num, then: str, otherwise: str) -> None:
        self.text.lines.append(f"br {test}, label {then}, label {otherwise}")

    def jump(self, label: str) -> None:
        self.text.lines.append(f"br label {label}")

    @contextmanager
    def when(self, test: Num) -> Iterator[None]:
        then, after = self.text.fresh("then"), self.text.fresh("after")
        self._branch(test, then, after)
        self.text.label(then)
        yield
        self.jump(after)
        self.text.label(after)

    def either(self, test: Num, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
        first, second, after = (self.text.fresh(stem) for stem in ("then", "else", "after"))
        self._branch(test, first, second)
        for label, write in (first, then), (second, otherwise):
            self.text.label(label)
            write()
            self.jump(after)
        self.text.label(after)

    @contextmanager
    def forever(self) -> Iterator[Callable[[Num], None]]:
        """A loop. It gives a function that leaves it unless a test holds."""
        head, after = self.text.fresh("loop"), self.text.fresh("after")

        def go_on_if(test: Num) -> None:
            self._branch(test, more := self.text.fresh("more"), after)
            self.text.label(more)

        self.jump(head)
        self.text.label(head)
        yield go_on_if
        self.jump(head)
        self.text.label(after)

    @contextmanager
    def loop(self, stop: Int, step: int = 1) -> Iterator[Int]:
        """From 0. The step is positive."""
        if isinstance(stop, int) and 0 < stop <= step:
            yield 0
            return
        counter = self.variable(0)
        head, after = self.text.fresh("loop"), self.text.fresh("after")
        limit = self.number(stop)
        if isinstance(stop, int) and stop > 0:
            self.jump(head)
        else:
            self._branch(limit > 0, head, after)
        self.text.label(head)
        index = counter.get()
        yield index.as_int()
        counter.set(following := index.binary("add nuw nsw", step))
        self._branch(following < limit, head, after)
        self.text.label(after)

    @contextmanager
    def loops(self, sizes: Sequence[Int]) -> Iterator[Ints]:
        with ExitStack() as stack:
            yield tuple(stack.enter_context(self.loop(size)) for size in sizes)

    def lanes_below(self, count: Int, lanes: int) -> Num | None:
        """The mask of a vector's first lanes, or None if that is all of them. The count is below 2**31."""
        if isinstance(count, int):
            flags = ", ".join("i1 true" if lane < count else "i1 false" for lane in range(lanes))
            return None if count >= lanes else Num(self.text, f"<{flags}>", "bool", lanes)
        return counting(self.text, lanes, "int32") < self.number(count, "int32")

    # Memory. A bool is a byte there.

    def at(self, pointer: str, offset: Int | Num, dtype: str = "uint8") -> str:
        """The address of an element, or for a vector of offsets a vector of addresses."""
        if isinstance(offset, int) and not offset:
            return pointer
        index = str(offset) if isinstance(offset, Num) else f"i64 {self.text.integer(offset)}"
        return self.text.value(f"getelementptr {type_text(_stored(dtype), 1)}, ptr {pointer}, {index}")

    def load(self, pointer: str, dtype: str, lanes: int = 1, mask: Num | None = None, how: str = "load") -> Num:
        """Lanes that are masked off are zero. To `gather`, the pointer is a vector."""
        kind, size = type_text(_stored(dtype), lanes), SIZES[dtype]
        if mask is None and how == "load":
            name = self.text.value(f"load {kind}, ptr {pointer}, align {size}")
        else:
            function, *rest = self._masked(how, pointer, dtype, lanes, mask)
            name = self.text.call(kind, function, [*rest, f"{kind} zeroinitializer"])
        return Num(self.text, name, _stored(dtype), lanes).to(dtype)

    def store(self, pointer: str, value: Num, mask: Num | None = None, how: str = "store") -> None:
        value = value.to(_stored(value.dtype))
        if mask is None and how == "store":
            self.text.lines.append(f"store {value}, ptr {pointer}, align {SIZES[value.dtype]}")
        else:
            function, *rest = self._masked(how, pointer, value.dtype, value.lanes, mask)
            self.text.call("void", function, [str(value), *rest])

    def _masked(self, how: str, pointer: str, dtype: str, lanes: int, mask: Num | None) -> list[str]:
        is_one = how in ("load", "store")
        function = f"llvm.masked.{how}.{suffix(_stored(dtype), lanes)}.{'p0' if is_one else f'v{lanes}p0'}"
        mask = self.number(True, "bool").spread(lanes) if mask is None else mask
        return [function, f"{'ptr' if is_one else f'<{lanes} x ptr>'} {pointer}", f"i32 {SIZES[dtype]}", str(mask)]

    def load_pointer(self, pointer: str, offset: Int = 0) -> str:
        return self.text.value(f"load ptr, ptr {self.at(pointer, offset)}")


def address(number: int) -> str:
    """Of something that is there before the code is, and outlives it."""
    return f"inttoptr (i64 {number} to ptr)"


def _stored(dtype: str) -> str:
    return "uint8" if dtype == "bool" else dtype
