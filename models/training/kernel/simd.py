"""Tiles: small grids of SIMD registers that numba code handles like broadcasting arrays.

A tile of shape (rows, vectors) covers `rows` rows and `vectors * LANES` columns of a matrix. Its shape is
part of its type, so a function written once compiles to straight-line code for each shape it is called with.
A matrix is a `MATRIX` record. Nothing is bounds-checked: `workspace.py` pads every buffer to whole tiles.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.core.typing import signature as typing_signature
from numba.extending import lower_builtin, models, register_model, type_callable

WIDE = "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]
LANES = 16 if WIDE else 8
MATRIX = np.dtype([("address", np.int64), ("stride", np.int64)], align=True)  # stride in floats

Tile = Any
Matrix = Any

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
compiled: Any = njit(**_OPTIONS)
inlined: Any = njit(forceinline=True, **_OPTIONS)
intrinsic: Any = extending.intrinsic  # numba's stubs count the typing context among the arguments

_FLOAT, _INT32, _INT64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_VECTOR, _BITS = ir.VectorType(_FLOAT, LANES), ir.VectorType(_INT32, LANES)


class TileType(types.Type):
    def __init__(self, rows: int, vectors: int) -> None:
        self.rows, self.vectors = rows, vectors
        self.cells = [(row, vector) for row in range(rows) for vector in range(vectors)]
        super().__init__(name=f"Tile{rows}x{vectors}")


@register_model(TileType)
class _TileModel(models.PrimitiveModel):
    def __init__(self, manager: Any, tile: TileType) -> None:
        super().__init__(manager, tile, ir.ArrayType(_VECTOR, len(tile.cells)))


def _pack(builder: Any, registers: list) -> Any:
    return cgutils.pack_array(builder, registers)


def _shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    lanes = list(lanes)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT32, len(lanes)), lanes))


def _splat(builder: Any, scalar: Any) -> Any:
    single = builder.insert_element(_VECTOR(ir.Undefined), scalar, _INT32(0))
    return _shuffle(builder, single, single, [0] * LANES)


def _locate(context: Any, builder: Any, signature: Any, args: Any) -> Callable[..., Any]:
    """Pointers relative to the (matrix, row, column) with which the arguments begin."""
    fields = builder.bitcast(args[0], _INT64.as_pointer())
    address, stride = (builder.load(builder.gep(fields, [_INT32(index)])) for index in range(2))
    for field in (address, stride):  # the kernel never writes these, so loops may keep them in registers
        field.set_metadata("invariant.load", builder.module.add_metadata([]))
    row, column = (context.cast(builder, args[i], signature.args[i], types.int64) for i in (1, 2))
    base = builder.inttoptr(address, _FLOAT.as_pointer())
    corner = builder.gep(base, [builder.add(builder.mul(row, stride), column)])

    def pointer(down: int, across: int, kind: Any = _VECTOR) -> Any:
        offset = builder.add(builder.mul(stride, _INT64(down)), _INT64(across))
        return builder.bitcast(builder.gep(corner, [offset]), kind.as_pointer())

    return pointer


@intrinsic(prefer_literal=True)
def zeros(typing: Any, rows: Any, vectors: Any) -> Any:
    """A tile of zeros, whose shape must be constant."""
    tile = TileType(rows.literal_value, vectors.literal_value)
    return tile(rows, vectors), lambda context, *_: context.get_value_type(tile)(None)


def _loader(shape: Callable[[TileType], tuple[int, int]], read: Callable[..., Any]) -> Any:
    """An intrinsic `(matrix, row, column, like)` whose result takes its shape from the tile `like`."""

    @intrinsic
    def loader(typing: Any, matrix: Any, row: Any, column: Any, like: TileType) -> Any:
        tile = TileType(*shape(like))

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pointer = _locate(context, builder, signature, args)
            return _pack(builder, [read(builder, pointer, *cell) for cell in tile.cells])

        return tile(matrix, row, column, like), generate

    return loader


# One row's consecutive vectors, to broadcast down `like`.
load_across = _loader(lambda like: (1, like.vectors), lambda b, at, _, v: b.load(at(0, v * LANES), align=4))
# One vector from each of consecutive rows, laid down or along `like`: their product is an outer product.
load_down = _loader(lambda like: (like.rows, 1), lambda b, at, r, _: b.load(at(r, 0), align=4))
load_down_turned = _loader(lambda like: (1, like.vectors), lambda b, at, _, v: b.load(at(v, 0), align=4))
# Single numbers from a column or a row, each filling a vector, one for each row of `like`.
spread_column = _loader(lambda like: (like.rows, 1), lambda b, at, r, _: _splat(b, b.load(at(r, 0, _FLOAT))))
spread_row = _loader(lambda like: (like.rows, 1), lambda b, at, r, _: _splat(b, b.load(at(0, r, _FLOAT))))


@inlined
def load(matrix: Matrix, row: int, column: int) -> Tile:
    return load_across(matrix, row, column, zeros(1, 1))


@inlined
def spread(matrix: Matrix, row: int, column: int) -> Tile:
    return spread_row(matrix, row, column, zeros(1, 1))


def _storer(write: Callable[..., None]) -> Any:
    """An intrinsic `(matrix, row, column, tile)`."""

    @intrinsic
    def storer(typing: Any, matrix: Any, row: Any, column: Any, tile: TileType) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            registers = cgutils.unpack_tuple(builder, args[3])
            write(builder, _locate(context, builder, signature, args), tile, registers)

        return types.void(matrix, row, column, tile), generate

    return storer


@_storer
def store(builder: Any, pointer: Any, tile: TileType, registers: list) -> None:
    for (row, vector), register in zip(tile.cells, registers, strict=True):
        builder.store(register, pointer(row, vector * LANES), align=4)


def _lane_sums(builder: Any, registers: list) -> Any:
    """A vector whose first lanes hold the sum of each register. Registers share the shuffles, in a tree."""
    for _ in range(LANES.bit_length() - 1):
        pairs = zip(registers[::2], registers[1::2] or registers, strict=True)
        registers = [
            builder.fadd(*(_shuffle(builder, *pair, range(parity, 2 * LANES, 2)) for parity in (0, 1)))
            for pair in pairs
        ]
    return registers[0]


@_storer
def store_sums(builder: Any, pointer: Any, tile: TileType, registers: list) -> None:
    """Write each register's sum: one number for each cell of the tile."""
    sums = _lane_sums(builder, registers)
    for row in range(tile.rows):
        part = _shuffle(builder, sums, sums, range(row * tile.vectors, (row + 1) * tile.vectors))
        builder.store(part, pointer(row, 0, part.type), align=4)


@_storer
def store_transposed(builder: Any, pointer: Any, tile: TileType, registers: list) -> None:
    """Write a square of LANES registers with rows and columns exchanged."""
    half = LANES // 2
    zips = [[start + lane // 2 + LANES * (lane % 2) for lane in range(LANES)] for start in (0, half)]
    for _ in range(LANES.bit_length() - 1):
        pairs = zip(registers[:half], registers[half:], strict=True)
        registers = [_shuffle(builder, *pair, lanes) for pair in pairs for lanes in zips]
    for row, register in enumerate(registers):
        builder.store(register, pointer(row, 0), align=4)


@intrinsic
def load_chosen(typing: Any, matrix: Any, row: Any, column: Any, chosen: Any, first: Any) -> Any:
    """One vector from each of the LANES rows `row + chosen[first:]`."""
    tile = TileType(LANES, 1)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        indices = builder.gep(context.make_array(chosen)(context, builder, args[3]).data, [args[4]])
        registers = []
        for lane in range(LANES):
            index = builder.sext(builder.load(builder.gep(indices, [_INT64(lane)])), _INT64)
            pointer = _locate(context, builder, signature, (args[0], builder.add(args[1], index), args[2]))
            registers.append(builder.load(pointer(0, 0), align=4))
        return _pack(builder, registers)

    return tile(matrix, types.int64, column, chosen, types.int64), generate


@intrinsic
def prefetch(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _locate(context, builder, signature, args)(0, 0, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, _INT32(0), _INT32(3), _INT32(1)])

    return types.void(matrix, row, column), generate


@intrinsic
def total(typing: Any, tile: TileType) -> Any:
    """The sum of a single register's lanes, in every lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _pack(builder, [_lane_sums(builder, cgutils.unpack_tuple(builder, args[0]))])

    return tile(tile), generate


def _broadcast(*kinds: Any) -> TileType | None:
    """The type that tiles and numbers broadcast to, as in NumPy."""
    tiles = [kind for kind in kinds if isinstance(kind, TileType)]
    return TileType(max(t.rows for t in tiles), max(t.vectors for t in tiles)) if tiles else None


def _each_register(emit: Callable[..., Any]) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def operands(row: int, vector: int) -> Iterator[Any]:
            for kind, value in zip(signature.args, args, strict=True):
                if isinstance(kind, TileType):
                    yield builder.extract_value(value, row % kind.rows * kind.vectors + vector % kind.vectors)
                else:
                    yield _splat(builder, context.cast(builder, value, kind, types.float32))

        return _pack(builder, [emit(builder, *operands(*cell)) for cell in signature.return_type.cells])

    return generate


def _lanewise(emit: Callable[..., Any]) -> Any:
    """An intrinsic on two operands, tiles or numbers."""

    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        return typing_signature(_broadcast(left, right), left, right), _each_register(emit)

    return apply


def _define_operator(symbol: Callable[..., Any], instruction: str) -> None:
    # "contract" allows fused multiply-add and nothing else, so NaN and infinity still propagate.
    generate = _each_register(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",)))
    type_callable(symbol)(lambda context: lambda left, right: _broadcast(left, right))
    for kinds in ((TileType, TileType), (TileType, types.Number), (types.Number, TileType)):
        lower_builtin(symbol, *kinds)(generate)


_define_operator(operator.add, "fadd")
_define_operator(operator.iadd, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _square_root(builder: Any, a: Any, b: Any) -> Any:
    kind = ir.FunctionType(_VECTOR, [_VECTOR])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{LANES}f32")
    return builder.call(function, [builder.fadd(a, b)])


def _add_to_exponent(builder: Any, value: Any, power: Any) -> Any:
    shifted = builder.shl(builder.bitcast(power, _BITS), _BITS([23] * LANES))
    return builder.bitcast(builder.add(builder.bitcast(value, _BITS), shifted), _VECTOR)


root_of_sum = _lanewise(_square_root)
# Each keeps a NaN in its first operand.
at_most = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", b, a), b, a))
at_least = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", b, a), b, a))
# value * 2**n, where n is the whole number in the low bits of `power`.
add_to_exponent = _lanewise(_add_to_exponent)
