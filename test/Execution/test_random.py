"""Every backend against the model, on random programs and on the table of types."""

import ml_dtypes
import model
import numpy as np
import pytest
from generator import Program
from harness import BIN, Runner, main, run_tool


def assert_same(actual, expected, tolerance, context):
    assert actual.shape == expected.shape, context
    if tolerance == 0:
        assert actual.tobytes() == expected.tobytes(), (context, actual, expected)
    else:
        np.testing.assert_allclose(
            actual.astype(complex), expected.astype(complex), tolerance, err_msg=context
        )


def test_random_program(runner, world, seed):
    program = Program(seed, world)
    dtypes = [model.DTYPES[value.element] for value in program.results]
    inputs = [value.arrays for value in program.arguments]
    outputs = runner.arrays(program.text, world, inputs, dtypes, fixed_world=seed % 2 == 0)
    for value, dtype, arrays in zip(program.results, dtypes, outputs, strict=True):
        # Shared memory reduces in group order. NumPy fuses complex multiplications.
        is_exact = not value.is_rounded or (runner.backend.is_shared_memory and dtype.kind != "c")
        tolerance = 0 if is_exact else 2 * world * float(ml_dtypes.finfo(dtype).eps)
        for rank, (actual, expected) in enumerate(zip(arrays, value.arrays, strict=True)):
            assert_same(actual, expected, tolerance, f"{value.name} on rank {rank}")


@pytest.mark.parametrize("name", ["hoist", "simplify", "fuse"])
def test_one_pass_alone_changes_no_bit(threads, world, seed, name):
    program = Program(100 + seed, world)
    passes = [f"--ccl-set-target=world-size={world}", f"--ccl-{name}-collectives"]
    rewritten = run_tool(BIN / "ccl-opt", *passes, input=program.text)
    assert rewritten.returncode == 0, rewritten.stderr
    plain = Runner(threads.folder, threads.cache, threads.backend, level=0)
    inputs = [value.arrays for value in program.arguments]
    dtypes = [model.DTYPES[value.element] for value in program.results]
    before = plain.arrays(program.text, world, inputs, dtypes)
    after = plain.arrays(rewritten.stdout, world, inputs, dtypes)
    for value, *results in zip(program.results, before, after, strict=True):
        for expected, actual in zip(*results, strict=True):
            assert_same(actual, expected, 0, value.name)


@pytest.mark.parametrize("ranks", [2, 4])
def test_every_type_and_reduction(optimised, ranks):
    """With extremes, and floats whose results are exact in any order."""
    numbers = np.random.default_rng(ranks)
    arguments, inputs, lines, results, expected = [], [], [], {}, []
    for index, (element, dtype) in enumerate(model.DTYPES.items()):
        if model.is_integer(dtype):
            low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            pool = np.array([low, high, high // 2 + 1, 0, 1, min(100, high)], dtype)
        else:
            special = [1j, 1 - 2j] if dtype.kind == "c" else [np.nan, -2]
            pool = np.array([1, 2, -1, 0.5, 4, *special]).astype(dtype)
        inputs.append([numbers.choice(pool, 131) for _ in range(ranks)])
        tensor = f"tensor<131x{element}>"
        arguments.append(f"%x{index}: {tensor}")
        for reduction in model.reductions_of(dtype):
            lines.append(f"%{reduction}{index} = ccl.allreduce {reduction} %x{index} : {tensor}")
            results[f"{reduction}{index}"] = tensor
            expected.append(model.combine(reduction, inputs[-1]))

    text = main(", ".join(arguments), "\n".join(lines), **results)
    outputs = optimised.arrays(text, ranks, inputs, [array.dtype for array in expected])
    for name, arrays, wanted in zip(results, outputs, expected, strict=True):
        wide = wanted.dtype if model.is_integer(wanted.dtype) else complex
        np.testing.assert_array_equal(arrays[0].astype(wide), wanted.astype(wide), err_msg=name)
        assert len({array.tobytes() for array in arrays}) == 1, name


@pytest.mark.parametrize("element", ["f8E4M3FN", "f8E5M2"])
def test_all_pairs_of_byte_floats(threads, element):
    dtype = model.DTYPES[element]
    grid = np.meshgrid(*[np.arange(256, dtype=np.uint8)] * 2)
    inputs = [np.ascontiguousarray(codes).view(dtype) for codes in grid]
    tensor = f"tensor<256x256x{element}>"
    reductions = ["sum", "prod", "avg"]
    body = "\n".join(f"%{name} = ccl.allreduce {name} %x : {tensor}" for name in reductions)
    text = main(f"%x: {tensor}", body, **dict.fromkeys(reductions, tensor))
    for name, arrays in zip(
        reductions, threads.arrays(text, 2, [inputs], [dtype] * 3), strict=True
    ):
        expected = model.combine(name, inputs)
        np.testing.assert_array_equal(arrays[0].astype(float), expected.astype(float), err_msg=name)
