"""The third primitive: a matrix product, in tiles of results that stay in registers.

Rows and depth may each span several axes of a strided view, so a convolution is a product on a view of windows.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from flexdelegate.native import tensors
from flexdelegate.native.ints import Int, Ints, dot, guess, product
from flexdelegate.native.machine import Machine
from flexdelegate.native.memory import aligned
from flexdelegate.native.nests import Nests
from flexdelegate.native.numbers import SIZES, Num
from flexdelegate.native.tensors import View

# `benchmarks/thresholds.py` times these beside other values.
_MOST_ROWS = 12
_ROWS_IF_UNKNOWN = 4
_FIRST_CACHE_BYTES = 32 << 10
_SECOND_CACHE_BYTES = 384 << 10


class Tile(NamedTuple):
    rows: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        return self.vectors * self.lanes


def tile_for(machine: Machine, dtype: str, rows: Int, columns: Int) -> Tile:
    """The one that takes the fewest cycles by a simple model of a processor."""
    lanes, wanted = machine.lanes(dtype), guess(columns)
    if isinstance(columns, int):
        lanes = max(min(lanes, 1 << (columns - 1).bit_length()), 2)
    heights = range(1, min(rows, _MOST_ROWS) + 1) if isinstance(rows, int) else [_ROWS_IF_UNKNOWN]

    def cycles(tile: Tile) -> tuple[float, int]:
        # Two multiplications and two loads a cycle, and four cycles until a sum can be added to again.
        step = max(tile.rows * tile.vectors / 2, (tile.rows + tile.vectors) / 2 + 0.5, 4) + 0.25 * tile.vectors + 0.5
        return step * -(-guess(rows) // tile.rows) * -(-wanted // tile.width), tile.rows * tile.vectors

    tiles = [Tile(height, vectors, lanes) for height in heights for vectors in range(1, 13)]
    # A row's worth of the right operand is in registers too, unless there is only one row to use it.
    fitting = [t for t in tiles if t.rows * t.vectors + (t.vectors if t.rows > 1 else 1) + 1 <= machine.registers]
    return min(fitting, key=cycles)


class Products:
    def __init__(self, nests: Nests, packed: dict[object, np.ndarray]) -> None:
        """`packed` holds the constants that were packed, for all functions of a form."""
        self.nests, self.code, self.packed = nests, nests.code, packed
        self.in_loop = False

    def multiply(self, left: View, right: View, depth_rank: int, packs: bool) -> View:
        """[*rows, *depth] by [*rows, *depth, columns] gives [*rows, columns].

        The right operand repeats along the rows that share it. Its columns are adjacent, unless it is a constant
        that all rows share and `packs` says so.
        """
        rows_rank = len(left.shape) - depth_rank
        result = self.nests.new((*left.shape[:rows_rank], right.shape[-1]), left.dtype)
        if 0 in right.shape:
            self.nests.assign(result, tensors.Uniform(left.dtype, result.shape, 0))
            return result
        everything = range(rows_rank + depth_rank)
        left = tensors.arranged(left, [*everything, None], right.shape)
        target = tensors.arranged(result, [*range(rows_rank), *[None] * depth_rank, rows_rank], right.shape)
        row_groups = tensors.runs(right.shape[:rows_rank], [left, right, target])
        depth_shape = (1,) * rows_rank + right.shape[rows_rank:-1]
        depth_groups = tensors.runs(depth_shape, [left] if packs else [left, right]) or [[]]
        shared = [group for group in row_groups if right.strides[group[-1]] == 0]
        tiled = max(
            reversed(shared), key=lambda group: min(guess(product(right.shape[i] for i in group)), 24), default=[]
        )
        groups = [*(group for group in row_groups if group is not tiled), tiled, *depth_groups, [len(everything)]]
        tile = tile_for(self.code.machine, left.dtype, product(right.shape[axis] for axis in tiled), right.shape[-1])
        panels = self._packed(right, rows_rank, tile) if packs else None
        left, right, target = tensors.merged([left, right, target], groups)
        panel_step: Int = 1
        if panels is not None:
            depths = right.shape[-len(depth_groups) - 1 : -1]
            strides = View.of(None, "", (*depths, tile.width)).strides
            buffer = self.nests.memory.constant(panels, has_slack=True)
            right = View(right.dtype, right.shape, buffer, (0,) * (len(groups) - len(strides)) + strides)
            panel_step = product(depths)
        self.nests.use(left, right, result)
        _Nest(self, tile, left, right, target, len(depth_groups), panel_step).write()
        return result

    def _packed(self, right: View, rows_rank: int, tile: Tile) -> np.ndarray:
        """[panels, depth, a tile's columns], which a tile reads from start to end."""
        assert right.buffer and right.buffer.constant is not None
        flat, shape, strides = right.buffer.constant.reshape(-1), right.shape[rows_rank:], right.strides[rows_rank:]
        key = flat.ctypes.data, right.offset, shape, strides, tile.width
        if key not in self.packed:
            steps = [step * flat.itemsize for step in strides]
            matrix = np.lib.stride_tricks.as_strided(flat[right.offset :], shape, steps).reshape(-1, shape[-1])  # type: ignore
            panels = aligned((-(-matrix.shape[1] // tile.width), len(matrix), tile.width), flat.dtype)
            for number, panel in enumerate(panels):
                part = matrix[:, number * tile.width : (number + 1) * tile.width]
                panel[:, : part.shape[1]] = part
            self.packed[key] = panels
        return self.packed[key]


class _Nest:
    """All three views have the axes [*outer, rows, *depth, columns]."""

    def __init__(
        self, owner: Products, tile: Tile, left: View, right: View, target: View, depth_rank: int, panel_step: Int
    ) -> None:
        self.code, self.in_loop, self.tile, self.panel_step = owner.code, owner.in_loop, tile, panel_step
        self.left, self.right, self.target = left, right, target
        *self.outer, self.rows = left.shape[: -depth_rank - 1]
        self.depth, self.columns = left.shape[-depth_rank - 1 : -1], left.shape[-1]

    def write(self) -> None:
        code, tile = self.code, self.tile
        panel_bytes = guess(product(self.depth)) * tile.width * SIZES[self.left.dtype]
        right_bytes = guess(product(self.depth) * self.columns) * SIZES[self.left.dtype]
        is_one_tile = product(self.outer) == 1 and isinstance(self.rows, int) and self.rows <= tile.rows
        if panel_bytes > _SECOND_CACHE_BYTES and not is_one_tile:
            self._write_in_slabs(panel_bytes)
        elif right_bytes <= _SECOND_CACHE_BYTES and not is_one_tile:
            with self._row_tiles() as (outer, top), code.loop(self.columns, tile.width) as first:
                self._tile(outer, top, first, 0, self.depth[0], None)
        else:
            with self._panels(right_bytes) as first, self._row_tiles() as (outer, top):
                self._tile(outer, top, first, 0, self.depth[0], None)

    def _write_in_slabs(self, panel_bytes: int) -> None:
        """A gradient sums over a whole batch, which is taken a part at a time so that it stays in the cache."""
        code, depth = self.code, self.depth[0]
        slab = max(1, guess(depth) * _FIRST_CACHE_BYTES * 2 // panel_bytes)
        with code.loop(code.most(depth, 1), slab) as start:
            count, goes_on = code.least(depth - start, slab), code.number(start) > 0
            with code.loop(self.columns, self.tile.width) as first, self._row_tiles() as (outer, top):
                self._tile(outer, top, first, start, count, goes_on)

    @contextmanager
    def _row_tiles(self) -> Iterator[tuple[Ints, Int]]:
        with self.code.loops(self.outer) as outer, self.code.loop(self.rows, self.tile.rows) as top:
            yield outer, top

    @contextmanager
    def _panels(self, right_bytes: int) -> Iterator[Int]:
        """In a loop, weights that overflow a cache are read back and forth: each trip starts on what is still there."""
        code, width = self.code, self.tile.width
        backwards = None
        if self.in_loop and right_bytes > _FIRST_CACHE_BYTES and isinstance(self.columns, int) and self.columns > width:
            flag = code.text.fresh()
            code.text.start += [f"{flag} = alloca i8", f"store i8 0, ptr {flag}"]
            backwards = code.load(flag, "bool")
            code.store(flag, ~backwards)
            last = (self.columns - 1) // width * width
        with code.loop(self.columns, width) as first:
            yield first if backwards is None else code.choose(backwards, last - first, first)

    def _tile(self, outer: Ints, top: Int, first: Int, start: Int, count: Int, goes_on: Num | None) -> None:
        code, tile, dtype = self.code, self.tile, self.left.dtype
        left, right, target = self.left, self.right, self.target
        assert left.buffer and right.buffer and target.buffer
        # Rows past the end repeat the last one.
        is_exact = isinstance(self.rows, int) and self.rows % tile.rows == 0
        rows = [top + i if is_exact or not i else code.least(top + i, self.rows - 1) for i in range(tile.rows)]
        masks = [self._mask(first, number) for number in range(tile.vectors)]
        sums = [[code.variable(0, dtype, tile.lanes) for _ in masks] for _ in rows]

        def results() -> Iterator[tuple[str, int, int]]:
            for i, row in enumerate(rows):
                at = code.at(target.buffer.pointer, dot(target.strides, (*outer, row)) + first, dtype)  # type: ignore[union-attr]
                for j in range(tile.vectors):
                    yield code.at(at, j * tile.lanes, dtype), i, j

        if goes_on is not None:
            with code.when(goes_on):
                for pointer, i, j in results():
                    sums[i][j].set(code.load(pointer, dtype, tile.lanes, masks[j]))
        row_starts = [
            code.at(left.buffer.pointer, left.offset + dot(left.strides, (*outer, row)), dtype) for row in rows
        ]
        panel = code.at(right.buffer.pointer, right.offset + dot(right.strides, outer) + first * self.panel_step, dtype)
        with code.loops((count, *self.depth[1:])) as (along, *inner):
            depth = (*[0] * (len(outer) + 1), start + along, *inner)
            line = code.at(panel, dot(right.strides, depth), dtype)
            weights = [
                code.load(
                    code.at(line, j * tile.lanes, dtype), dtype, tile.lanes, None if right.buffer.has_slack else mask
                )
                for j, mask in enumerate(masks)
            ]
            for row_start, row_sums in zip(row_starts, sums):
                factor = code.load(code.at(row_start, dot(left.strides, depth), dtype), dtype).spread(tile.lanes)
                for weight, total in zip(weights, row_sums):
                    total.set(factor.times_plus(weight, total.get()))
        for pointer, i, j in results():
            code.store(pointer, sums[i][j].get(), masks[j])

    def _mask(self, first: Int, number: int) -> Num | None:
        """Of the columns that exist, in one of a tile's vectors."""
        columns, tile = self.columns, self.tile
        if isinstance(columns, int) and (columns - 1) % tile.width + 1 >= (number + 1) * tile.lanes:
            return None
        return self.code.lanes_below(self.code.least(columns - first, tile.width) - number * tile.lanes, tile.lanes)
