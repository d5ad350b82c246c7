"""The semantics of the collectives in NumPy. Each takes one array per member."""

import functools

import ml_dtypes
import numpy as np

DTYPES = {
    "i1": np.bool_,
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    "index": np.int64,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E5M2": ml_dtypes.float8_e5m2,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
    "complex<f32>": np.complex64,
    "complex<f64>": np.complex128,
}
DTYPES = {name: np.dtype(dtype) for name, dtype in DTYPES.items()}


def is_integer(dtype):
    return dtype.kind in "biu"


def reductions_of(dtype):
    arithmetic, bitwise = ["sum", "prod", "min", "max", "avg"], ["and", "or", "xor"]
    by_kind = {"b": bitwise, "i": arithmetic + bitwise, "u": arithmetic + bitwise}
    return {**by_kind, "c": ["sum", "prod", "avg"]}.get(dtype.kind, arithmetic)


def combine(reduction, arrays):
    dtype = arrays[0].dtype
    if reduction == "avg" and is_integer(dtype):
        total = sum(array.reshape(-1).astype(object) for array in arrays)
        toward_zero = np.sign(total) * (abs(total) // len(arrays))
        return toward_zero.astype(dtype).reshape(arrays[0].shape)
    wide = np.float32 if not is_integer(dtype) and dtype.itemsize < 4 else dtype
    operator = {
        **{"sum": np.add, "avg": np.add, "prod": np.multiply, "min": np.minimum},
        **{"max": np.maximum, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
    }[reduction]
    with np.errstate(all="ignore"):
        total = np.asarray(functools.reduce(operator, [array.astype(wide) for array in arrays]))
        return np.asarray(total / len(arrays) if reduction == "avg" else total).astype(dtype)


def cut(array, members, axis, sizes=None):
    full = -(-array.shape[axis] // members)
    ends = np.cumsum(sizes if sizes is not None else [full] * members)
    return np.split(array, ends[:-1], axis)


def only_root(result, members, root):
    return [result if position == root else np.zeros_like(result) for position in range(members)]


def allreduce(arrays, reduction):
    return [combine(reduction, arrays)] * len(arrays)


def reduce(arrays, reduction, root):
    return only_root(combine(reduction, arrays), len(arrays), root)


def broadcast(arrays, root):
    return [arrays[root]] * len(arrays)


def scatter(arrays, root, axis, sizes=None):
    return cut(arrays[root], len(arrays), axis, sizes and sizes[root])


def gather(arrays, root, axis):
    return only_root(np.concatenate(arrays, axis), len(arrays), root)


def allgather(arrays, axis):
    return [np.concatenate(arrays, axis)] * len(arrays)


def reduce_scatter(arrays, reduction, axis, sizes=None):
    return cut(combine(reduction, arrays), len(arrays), axis, sizes and sizes[0])


def alltoall(arrays, split, concat, sizes=None):
    pieces = [
        cut(array, len(arrays), split, sizes and sizes[position])
        for position, array in enumerate(arrays)
    ]
    return [np.concatenate(received, concat) for received in zip(*pieces, strict=True)]


def permute(arrays, pairs):
    sources = {target: source for source, target in pairs}
    return [
        arrays[sources[position]] if position in sources else np.zeros_like(array)
        for position, array in enumerate(arrays)
    ]


def piece(arrays, axis, sizes=None):
    return [
        cut(array, len(arrays), axis, sizes and sizes[position])[position]
        for position, array in enumerate(arrays)
    ]
