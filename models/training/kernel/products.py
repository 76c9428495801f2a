"""The three matrix products of a layer. A batch has one row per unit and one column per example."""

from collections.abc import Callable

from .simd import (
    LANES,
    WIDE,
    Matrix,
    Tile,
    compiled,
    inlined,
    load_across,
    load_down,
    load_down_turned,
    spread_column,
    spread_row,
    store,
    store_sums,
    zeros,
)

# The largest tiles whose sums and operands fit in the registers: 32 with AVX-512, else 16.
_TALLEST = 8 if WIDE else 4
_PANEL = 3
_BROADEST = 4 if WIDE else 2


def _product(spread_weights: Callable[..., Tile], add_bias: bool) -> Callable[..., None]:
    """`result = weight @ batch`, with `spread_weights` reading the weights as they are or transposed."""

    @inlined
    def tiles(
        sums: Tile,
        weight: Matrix,
        bias: Matrix,
        batch: Matrix,
        result: Matrix,
        unit: int,
        units: int,
        depth: int,
        column: int,
        height: int,
    ) -> int:
        while unit + height <= units:
            tile = sums + spread_row(bias, 0, unit, sums) if add_bias else sums
            for k in range(depth):
                tile += spread_weights(weight, unit, k, sums) * load_across(batch, k, column, sums)
            store(result, unit, column, tile)
            unit += height
        return unit

    def panel(vectors: int) -> Callable[..., None]:
        @compiled
        def run(
            weight: Matrix,
            bias: Matrix,
            batch: Matrix,
            result: Matrix,
            units: int,
            depth: int,
            start: int,
            stop: int,
        ) -> None:
            for column in range(start, stop, vectors * LANES):
                unit = tiles(
                    zeros(_TALLEST, vectors), weight, bias, batch, result, 0, units, depth, column, _TALLEST
                )
                unit = tiles(zeros(4, vectors), weight, bias, batch, result, unit, units, depth, column, 4)
                unit = tiles(zeros(2, vectors), weight, bias, batch, result, unit, units, depth, column, 2)
                tiles(zeros(1, vectors), weight, bias, batch, result, unit, units, depth, column, 1)

        return run

    broad, narrow = panel(_PANEL), panel(1)

    @inlined
    def multiply(
        weight: Matrix, bias: Matrix, batch: Matrix, result: Matrix, units: int, depth: int, examples: int
    ) -> None:
        split = examples - examples % (_PANEL * LANES)
        broad(weight, bias, batch, result, units, depth, 0, split)
        narrow(weight, bias, batch, result, units, depth, split, examples)

    return multiply


@inlined
def _transposed(weight: Matrix, unit: int, k: int, like: Tile) -> Tile:
    return spread_row(weight, k, unit, like)


multiply = _product(spread_column, True)
multiply_transposed = _product(_transposed, False)


@inlined
def _dot_tiles(
    sums: Tile,
    left: Matrix,
    right: Matrix,
    result: Matrix,
    row: int,
    rows: int,
    column: int,
    examples: int,
    height: int,
) -> int:
    while row + height <= rows:
        tile = sums
        for at in range(0, examples, LANES):
            tile += load_down(left, row, at, sums) * load_down_turned(right, column, at, sums)
        store_sums(result, row, column, tile)
        row += height
    return row


def _dot_columns(breadth: int) -> Callable[..., None]:
    @compiled
    def run(
        left: Matrix, right: Matrix, result: Matrix, rows: int, start: int, stop: int, examples: int
    ) -> None:
        for column in range(start, stop, breadth):
            row = _dot_tiles(zeros(4, breadth), left, right, result, 0, rows, column, examples, 4)
            row = _dot_tiles(zeros(2, breadth), left, right, result, row, rows, column, examples, 2)
            _dot_tiles(zeros(1, breadth), left, right, result, row, rows, column, examples, 1)

    return run


_broad_dots, _narrow_dots = _dot_columns(_BROADEST), _dot_columns(1)


@inlined
def dot_rows(left: Matrix, right: Matrix, result: Matrix, rows: int, columns: int, examples: int) -> None:
    """`result = left @ right.T`"""
    split = columns - columns % _BROADEST
    _broad_dots(left, right, result, rows, 0, split, examples)
    _narrow_dots(left, right, result, rows, split, columns, examples)
