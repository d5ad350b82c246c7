"""Random nests of branches, loops and calls, in which buffers are shared and reused.

A value is an array with a row for each rank. Each generator writes an op, and
returns a function that computes its results from the values so far.
"""

import itertools
import random

import numpy as np
import pytest
from harness import Runner

RANKS = 2
NUMBERS = """%c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c2 = arith.constant 2 : index
    %rank = ccl.rank
    %own = arith.index_cast %rank : index to i32"""


def total(value):
    return np.tile(value.sum(0, dtype=np.int32), (RANKS, 1))


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        # The larger is enough for collectives to be overlapped.
        self.length = self.random.choice([4, 8192])
        self.type = f"tensor<{self.length}xi32>"
        self.numbers = itertools.count()
        self.functions = []

    def fresh(self, count):
        return [f"%v{next(self.numbers)}" for _ in range(count)]

    def types(self, count):
        return ", ".join([self.type] * count)

    def pick(self, scope, count):
        return [self.random.choice(scope[-self.random.choice([1, 3, 99]) :]) for _ in range(count)]

    def plain(self, scope, _depth):
        (x, y), t, n = self.pick(scope, 2), self.type, self.length
        a, b = self.fresh(2)
        half, loose = f"tensor<{n // 2}xi32>", "tensor<?xi32>"
        index, ranks = np.arange(n), np.arange(RANKS)[:, None]
        text, compute = self.random.choice(
            [
                (f"arith.addi {x}, {y} : {t}", lambda p, q: p + q),
                (f"arith.subi {x}, {y} : {t}", lambda p, q: p - q),
                (f"arith.constant dense<3> : {t}", lambda p, _: np.full_like(p, 3)),
                (f"linalg.fill ins(%own : i32) outs({x} : {t}) -> {t}", lambda p, _: 0 * p + ranks),
                (
                    f"tensor.insert %own into {x}[%c1] : {t}",
                    lambda p, _: np.where(index == 1, ranks, p),
                ),
                (f"ccl.allreduce sum {x} : {t}", lambda p, _: total(p)),
                (f"ccl.broadcast {x} root 1 : {t}", lambda p, _: p[[1, 1]]),
                (f"ccl.permute {x} shift 1 wrap : {t}", lambda p, _: p[::-1]),
                (
                    f"ccl.allreduce_into sum ins({x} : {t}) outs({y} : {t}) -> {t}",
                    lambda p, _: total(p),
                ),
                (
                    f"{b} = ccl.piece {x} axis 0 : {t} -> {half}\n"
                    f"{a} = ccl.allgather {b} axis 0 : {half} -> {t}",
                    lambda p, _: np.tile(np.where(index < n // 2, p[0], p[1]), (RANKS, 1)),
                ),
                (
                    f"{b} = tensor.extract_slice {x}[0] [{n // 2}] [2] : {t} to {half}\n"
                    f"{a} = tensor.insert_slice {b} into {y}[0] [{n // 2}] [1] : {half} into {t}",
                    lambda p, q: np.concatenate([p[:, ::2], q[:, n // 2 :]], 1),
                ),
                (
                    f"{b} = tensor.cast {x} : {t} to {loose}\n"
                    f"{b}_sum = ccl.allreduce sum {b} : {loose}\n"
                    f"{a} = tensor.cast {b}_sum : {loose} to {t}",
                    lambda p, _: total(p),
                ),
                (f"arith.select %yes, {x}, {y} : {t}", lambda p, _: p),
            ]
        )
        text = text if "\n" in text else f"{a} = {text}"
        return text, [a], lambda values: [compute(values[x], values[y]).astype(np.int32)]

    def together(self, scope, _depth):
        sources, names = self.pick(scope, 2), self.fresh(2)
        text = f"{', '.join(names)} = ccl.allreduce sum {', '.join(sources)} : {self.types(2)}"
        return text, names, lambda values: [total(values[source]) for source in sources]

    def block(self, scope, depth, terminator, count):
        scope, lines, steps = list(scope), [], []
        nested = [self.branch, self.switch, self.loop, self.loop, self.call] if depth else []
        for _ in range(self.random.randint(0, 4) + 3 * (depth == 3)):
            make = self.random.choice([*[self.plain] * 7, self.together, *nested])
            text, names, compute = make(scope, depth - 1)
            lines.append(text)
            steps.append((names, compute))
            scope += names
        yielded = self.pick(scope, count)
        lines.append(f"{terminator} {', '.join(yielded)} : {self.types(count)}")

        def run(values):
            values = dict(values)
            for names, compute in steps:
                values.update(zip(names, compute(values), strict=True))
            return [values[name] for name in yielded]

        return "\n".join(lines), run

    def branch(self, scope, depth):
        names, taken = self.fresh(2), self.random.randrange(2)
        arms = [self.block(scope, depth, "scf.yield", 2) for _ in range(2)]
        head = f"{', '.join(names)} = scf.if {['%yes', '%no'][taken]} -> ({self.types(2)})"
        return f"{head} {{\n{arms[0][0]}\n}} else {{\n{arms[1][0]}\n}}", names, arms[taken][1]

    def switch(self, scope, depth):
        names, taken = self.fresh(2), self.random.randrange(2)
        arms = [self.block(scope, depth, "scf.yield", 2) for _ in range(2)]
        head = f"{', '.join(names)} = scf.index_switch %two -> {self.types(2)} case {2 + taken}"
        return f"{head} {{\n{arms[0][0]}\n}} default {{\n{arms[1][0]}\n}}", names, arms[taken][1]

    def loop(self, scope, depth):
        names, carried, [i] = self.fresh(2), self.fresh(2), self.fresh(1)
        starts, trips = self.pick(scope, 2), self.random.choice([0, 2, 2])
        bound = "%two" if trips else "%none"
        inits = ", ".join(map(" = ".join, zip(carried, starts, strict=True)))
        if self.random.random() < 0.5:
            body, run = self.block(scope + carried, depth, "scf.yield", 2)
            text = f"""{", ".join(names)} = scf.for {i} = %c0 to {bound} step %c1
                iter_args({inits}) -> ({self.types(2)}) {{\n{body}\n}}"""
        else:
            body, run = self.block(scope + carried, depth, f"scf.yield {i}_next,", 2)
            start, _, end = body.rpartition(" : ")
            types = f"index, {self.types(2)}"
            text = f"""{i}_end, {", ".join(names)} = scf.while ({i} = %c0, {inits}) : ({types}) -> ({types}) {{
                {i}_more = arith.cmpi ult, {i}, {bound} : index
                scf.condition({i}_more) {i}, {", ".join(carried)} : {types}
              }} do {{
              ^body({i}: index, {", ".join(f"{name}: {self.type}" for name in carried)}):
                {i}_next = arith.addi {i}, %c1 : index
                {start} : index, {end}
              }}"""

        def compute(values):
            state = [values[start] for start in starts]
            for _ in range(trips):
                state = run({**values, **dict(zip(carried, state, strict=True))})
            return state

        return text, names, compute

    def function(self, head, depth, marks, count):
        """The scalars are the same on all ranks, but unknown to the compiler."""
        parameters = self.fresh(len(marks))
        body, run = self.block(parameters, depth, "return", count)
        tensors = (
            f"{name}: {self.type} {mark}" for name, mark in zip(parameters, marks, strict=True)
        )
        self.functions.append(f"""func.func {head}(%two: index {{ccl.uniform}}, {", ".join(tensors)})
            -> ({self.types(count)}) {{
            {NUMBERS}
            %none = arith.remui %two, %c2 : index
            %yes = arith.cmpi eq, %two, %c2 : index
            %no = arith.cmpi ne, %two, %c2 : index
            {body}\n}}""")
        return lambda arguments: run(dict(zip(parameters, arguments, strict=True)))

    def call(self, scope, depth):
        names, operands = self.fresh(2), self.pick(scope, 2)
        callee = f"@f{next(self.numbers)}"
        run = self.function(f"private {callee}", depth, ["", ""], 2)
        text = f"""{", ".join(names)} = func.call {callee}(%two, {", ".join(operands)})
            : (index, {self.types(2)}) -> ({self.types(2)})"""
        return text, names, lambda values: run([values[operand] for operand in operands])


@pytest.mark.parametrize("batch", range(30))
def test_structured_program(threads, seed, batch):
    generator = Generator(f"{seed} {batch}")
    run = generator.function("@main", 3, ["", "{ccl.donate}"], 4)
    text = "\n".join(generator.functions)
    given = np.random.default_rng(batch).integers(
        100, size=(2, RANKS, generator.length), dtype=np.int32
    )
    for level in (0, 2):
        runner = Runner(threads.folder, threads.cache, threads.backend, level)
        # A second call shows an argument that was overwritten.
        inputs = [[np.array(2)] * RANKS, *given]
        results = runner.arrays(text, RANKS, inputs, [np.int32] * 4, "--repeat=2")
        np.testing.assert_array_equal(results, run(given), err_msg=f"-O{level}")
