"""A small matrix product in registers, for operands that are already in cache.

BLAS repacks both operands on every call, which costs a third of its time when one side is as
thin as a neuron. This does no packing.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, codegen, config, types
from numba.extending import intrinsic

from wgf._base.checks import Array
from wgf._base.jit import helper

# Those that numba compiles for, which are in the key of its cache. The host may have more.
_FEATURES = getattr(config, "CPU_FEATURES", None)
_FEATURES = codegen.get_host_cpu_features() if _FEATURES is None else _FEATURES
#: Numbers in a vector register. A product's columns must be a multiple of this.
LANES = 8 if "+avx512f" in _FEATURES else 4
#: A product's rows must be a multiple of this.
ROWS = 4
#: The widest patch: 12 sums, and 4 more registers for the operands.
PANEL = 3 * LANES
_INTERPRETED = bool(getattr(config, "DISABLE_JIT", False))


def _widest_vectors(_: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        # llvmlite's own `add` takes only attributes without a value.
        set.add(builder.function.attributes, f'"prefer-vector-width"="{64 * LANES}"')

    return types.void(), generate


#: Vectorise the caller's loops over LANES numbers. On AVX-512, LLVM would take half as many.
use_all_lanes: Any = (lambda: None) if _INTERPRETED else intrinsic(_widest_vectors)


def _patch(vectors: int) -> Any:
    """Code for a patch of ROWS by `vectors` registers. Each matrix is (address, strides...)."""

    @intrinsic
    def patch(_: Any, a: Any, b: Any, c: Any, depth: Any, add: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            (a0, a_row, a_step), (b0, b_step), (c0, c_row) = (
                cgutils.unpack_tuple(builder, matrix) for matrix in arguments[:3]
            )
            vector, whole = ir.VectorType(ir.DoubleType(), LANES), ir.IntType(64)
            zero, flags = vector([0.0] * LANES), ("contract",)
            everywhere = ir.VectorType(ir.IntType(32), LANES)([0] * LANES)

            def at(base: Any, stride: Any, index: Any, lane: int, kind: Any) -> Any:
                offset = builder.add(builder.mul(stride, index), whole(8 * LANES * lane))
                return builder.bitcast(builder.gep(base, [offset]), kind.as_pointer())

            a0, b0, c0 = (builder.inttoptr(p, ir.IntType(8).as_pointer()) for p in (a0, b0, c0))
            places = [(i, j) for i in range(ROWS) for j in range(vectors)]
            sums = {place: cgutils.alloca_once_value(builder, zero) for place in places}
            with cgutils.for_range(builder, arguments[3]) as loop:
                row = [
                    builder.load(at(b0, b_step, loop.index, j, vector), align=8)
                    for j in range(vectors)
                ]
                column = at(a0, a_step, loop.index, 0, ir.IntType(8))
                for i in range(ROWS):
                    x = builder.load(at(column, a_row, whole(i), 0, ir.DoubleType()))
                    x = builder.shuffle_vector(
                        builder.insert_element(zero, x, whole(0)), zero, everywhere
                    )
                    for j in range(vectors):
                        term = builder.fmul(x, row[j], flags=flags)
                        builder.store(
                            builder.fadd(builder.load(sums[i, j]), term, flags=flags), sums[i, j]
                        )
            with builder.if_then(arguments[4]):
                for i, j in places:
                    old = builder.load(at(c0, c_row, whole(i), j, vector), align=8)
                    builder.store(builder.fadd(builder.load(sums[i, j]), old), sums[i, j])
            for i, j in places:
                builder.store(builder.load(sums[i, j]), at(c0, c_row, whole(i), j, vector), align=8)

        return types.void(a, b, c, depth, types.boolean), generate

    return patch


_one, _two, _three = _patch(1), _patch(2), _patch(3)


@helper
def _in_patches(a: Array, b: Array, c: Array, add: bool) -> None:
    depth, column = a.shape[1], 0
    a0, b0, c0 = np.int64(a.ctypes.data), np.int64(b.ctypes.data), np.int64(c.ctypes.data)
    while column < c.shape[1]:
        rest = c.shape[1] - column
        width = 2 * LANES if rest == 4 * LANES else min(rest, PANEL)
        right = b0 + 8 * column, b.strides[0]
        for row in range(0, c.shape[0], ROWS):
            left = a0 + row * a.strides[0], a.strides[0], a.strides[1]
            out = c0 + row * c.strides[0] + 8 * column, c.strides[0]
            if width == PANEL:
                _three(left, right, out, depth, add)
            elif width > LANES:
                _two(left, right, out, depth, add)
            else:
                _one(left, right, out, depth, add)
        column += width


def _by_numpy(a: Array, b: Array, c: Array, add: bool) -> None:
    c[:] = a[: len(c)] @ b[: a.shape[1], : c.shape[1]] + (c if add else 0)


#: c = a @ b, or c += a @ b. The rows of b and c must be contiguous; a may be transposed.
multiply = _by_numpy if _INTERPRETED else _in_patches
