"""Random programs, with the results that the model gives for them."""

import random
from dataclasses import dataclass

import model
import numpy as np

REDUCING = {"allreduce", "reduce", "reduce_scatter"}
ROOTED = {"reduce", "broadcast", "scatter", "gather"}
SPLITTING = {"scatter", "reduce_scatter", "alltoall", "piece"}
JOINING = {"gather", "allgather", "alltoall"}
KINDS = sorted(REDUCING | ROOTED | SPLITTING | JOINING | {"permute"})


@dataclass
class Value:
    name: str
    element: str
    # None for a scalar. A dynamic extent is None too.
    extents: list | None
    arrays: list
    # Rounding may have depended on the order of a reduction.
    is_rounded: bool = False

    @property
    def type(self):
        if self.extents is None:
            return self.element
        extents = "".join(f"{'?' if extent is None else extent}x" for extent in self.extents)
        return f"tensor<{extents}{self.element}>"

    @property
    def shapes_agree(self):
        return len({array.shape for array in self.arrays}) == 1


class Program:
    def __init__(self, seed, world, steps=24):
        self.random = random.Random(f"{seed} {world}")
        self.numbers = np.random.default_rng([seed, world])
        self.world = world
        self.arguments, self.values, self.lines = [], [], []
        self.names = (f"%v{index}" for index in range(1 << 30))
        # A few partitions, so that ops often have one in common.
        self.partitions = [("", [list(range(world))])] * 2 + [self.draw_groups() for _ in range(2)]
        for _ in range(steps):
            self.random.choice([self.add_collective] * 6 + [self.add_message, self.add_pattern])()
        self.results = [value for value in self.values if self.random.random() < 0.8]

    @property
    def text(self):
        arguments = ", ".join(f"{value.name}: {value.type}" for value in self.arguments)
        types = ", ".join(value.type for value in self.results)
        returned = f"return {', '.join(value.name for value in self.results)} : {types}"
        return "\n".join(
            [f"func.func @main({arguments}) -> ({types}) {{", *self.lines, returned, "}"]
        )

    def draw_groups(self):
        if self.random.random() < 0.5:
            rows = self.random.choice([n for n in range(1, self.world + 1) if self.world % n == 0])
            axes = self.random.choice([[0], [1], [1, 0]])
            mesh = np.arange(self.world).reshape(rows, -1)
            groups = {(0,): mesh.T, (1,): mesh, (1, 0): mesh.T.reshape(1, -1)}[tuple(axes)]
            return f"groups mesh {list(mesh.shape)} axes {axes}", groups.tolist()
        ranks = self.random.sample(range(self.world), self.world)
        cut = self.random.randrange(self.world)
        groups = [group for group in (ranks[:cut], ranks[cut:]) if group]
        return f"groups {groups}", groups

    def draw_extents(self, arrays):
        """Some extents on which the ranks agree are dynamic all the same."""
        return [
            sizes[0] if len(set(sizes)) == 1 and self.random.random() < 0.85 else None
            for sizes in zip(*(array.shape for array in arrays), strict=True)
        ]

    def draw_array(self, dtype, shape):
        if dtype.kind == "b":
            return np.asarray(self.numbers.random(shape) < 0.5)
        if dtype.kind in "iu":
            limits = np.iinfo(dtype)
            return np.asarray(self.numbers.integers(limits.min, limits.max, shape, dtype, True))
        magnitudes = self.numbers.uniform(0.5, 1.5, (2, *shape))
        return np.asarray(
            magnitudes[0] + (0.25j * magnitudes[1] if dtype.kind == "c" else 0), dtype
        )

    def add_argument(self, element, arrays, is_scalar=False):
        extents = None if is_scalar else self.draw_extents(arrays)
        self.arguments.append(Value(next(self.names), element, extents, arrays))
        return self.arguments[-1]

    def draw_operand(self, ndim, reduction=None, uneven_axis=None, length=None):
        """A value with at least `ndim` dimensions. `length` fixes an axis on each rank."""

        def allows(element):
            return not reduction or reduction in model.reductions_of(model.DTYPES[element])

        known = [
            value
            for value in self.values + self.arguments
            if value.shapes_agree
            and len(value.extents or []) >= ndim
            and value.arrays[0].size < 5000
            and allows(value.element)
            and not (reduction and value.is_rounded)
        ]
        if known and uneven_axis is None and not length and self.random.random() < 0.4:
            return self.random.choice(known)

        element = self.random.choice([name for name in model.DTYPES if allows(name)])
        choices = [0, 1, 2, 3, 5, 8, self.world, 2 * self.world]
        shape = [self.random.choice(choices) for _ in range(self.random.randint(ndim, 3))]
        # Some are large enough for direct reads, shares and several rounds.
        if shape and self.random.random() < 0.15:
            shape = [*[min(extent, 3) for extent in shape[:-1]], self.random.choice([2051, 40_000])]
        shapes = [list(shape) for _ in range(self.world)]
        for rank, own in enumerate(shapes):
            if uneven_axis is not None:
                own[uneven_axis] = self.random.choice([0, 1, shape[uneven_axis]])
            if length:
                own[length[0]] = length[1][rank]
        arrays = [self.draw_array(model.DTYPES[element], own) for own in shapes]
        return self.add_argument(element, arrays, not shape and self.random.random() < 0.7)

    def draw_sizes(self, groups, agree):
        sizes = {}
        for group in groups:
            for rank in group:
                drawn = [self.random.choice([0, 1, 4]) for _ in group]
                sizes[rank] = sizes.get(group[0], drawn) if agree else drawn
        return [sizes[rank] for rank in range(self.world)]

    def add_collective(self):
        kind = self.random.choice(KINDS)
        partition = self.random.choice(self.partitions)
        groups = partition[1]
        smallest = min(map(len, groups))
        options, clauses = {}, []
        if kind in REDUCING:
            options["reduction"] = self.random.choice(model.reductions_of(np.dtype(int)))
        if kind in ROOTED:
            root = options["root"] = self.random.randrange(min(smallest, 2)) * (smallest - 1)
            if self.random.random() < 0.2:
                root = self.add_argument("index", [np.array(root)] * self.world, True).name
            clauses.append(f"root {root}")
        axis, concat = self.random.randrange(2), self.random.randrange(2)
        if kind == "alltoall":
            options |= {"split": axis, "concat": concat}
            clauses.append(f"split {axis} concat {concat}")
        elif kind in SPLITTING | JOINING:
            options["axis"] = concat = axis
            clauses.append(f"axis {axis}")
        if kind == "permute":
            return self.add_permute(partition)

        ndim = max(axis, concat) + 1 if kind in SPLITTING | JOINING else 0
        uneven_axis = length = sizes = None
        if kind in JOINING and self.random.random() < 0.4:
            uneven_axis = concat
            clauses.append("uneven")
        if kind in ("broadcast", "scatter") and self.random.random() < 0.3:
            uneven_axis, ndim = axis, axis + 1
        if kind in SPLITTING and self.random.random() < 0.3:
            sizes = self.draw_sizes(groups, agree=kind != "alltoall" or axis != concat)
            length = (axis, [sum(own) for own in sizes])
            clauses.append(f"sizes {self.add_argument('index', list(map(np.array, sizes))).name}")
        operands = [
            self.draw_operand(ndim, options.get("reduction"), uneven_axis, length)
            for _ in range(self.random.choice([1, 1, 2, 3]))
        ]
        return self.emit(kind, operands, partition, " ".join(clauses), options, sizes)

    def add_permute(self, partition):
        groups = partition[1]
        if self.random.random() < 0.5:
            members = range(min(map(len, groups)))
            count = self.random.randint(0, len(members))
            pairs = [
                list(pair)
                for pair in zip(*(self.random.sample(members, count) for _ in "st"), strict=True)
            ]
            clause, pairs_of = f"pairs {pairs}", lambda _: pairs
        else:
            shift, wraps = self.random.randint(-3, 3), self.random.random() < 0.5
            clause = f"shift {shift} {'wrap' if wraps else ''}"

            def pairs_of(size):
                return [(p, (p + shift) % size if wraps else p + shift) for p in range(size)]

        return self.emit("permute", [self.draw_operand(0)], partition, clause, {"pairs": pairs_of})

    def emit(self, kind, operands, partition, clauses, options, sizes=None):
        results = []
        for operand in operands:
            arrays = [None] * self.world
            for group in partition[1]:
                given = {key: v(len(group)) if callable(v) else v for key, v in options.items()}
                if sizes:
                    given["sizes"] = [sizes[rank] for rank in group]
                received = getattr(model, kind)([operand.arrays[rank] for rank in group], **given)
                for rank, array in zip(group, received, strict=True):
                    arrays[rank] = array
            reshapes = kind in SPLITTING | JOINING
            extents = self.draw_extents(arrays) if reshapes else operand.extents
            rounds = kind in REDUCING and not model.is_integer(arrays[0].dtype)
            is_rounded = operand.is_rounded or rounds
            results.append(Value(next(self.names), operand.element, extents, arrays, is_rounded))

        def join(values, field):
            return ", ".join(getattr(value, field) for value in values)

        self.lines.append(
            f"{join(results, 'name')} = ccl.{kind} {options.get('reduction', '')} "
            f"{join(operands, 'name')} {clauses} {partition[0]} "
            f"{'{pinned}' if self.random.random() < 0.05 else ''} : {join(operands, 'type')}"
            + (f" -> {join(results, 'type')}" if reshapes else "")
        )
        self.values += results
        return results

    def add_message(self):
        clause, groups = self.random.choice(self.partitions)
        smallest = min(map(len, groups))
        if smallest == 1:
            return self.lines.append(f"ccl.barrier {clause}")
        sender, receiver = self.random.sample(range(smallest), 2)
        value = self.draw_operand(1, uneven_axis=0) if self.random.random() < 0.5 else None
        value = value or self.draw_operand(0)
        arrays = list(value.arrays)
        for group in groups:
            arrays[group[receiver]] = value.arrays[group[sender]]
        name = next(self.names)
        self.lines.append(f"""
{name}_position = ccl.rank {clause}
{name}_sender = arith.constant {sender} : index
{name}_receiver = arith.constant {receiver} : index
{name}_sends = arith.cmpi eq, {name}_position, {name}_sender : index
{name}_receives = arith.cmpi eq, {name}_position, {name}_receiver : index
scf.if {name}_sends {{
  ccl.send {value.name} to {name}_receiver {clause} : {value.type}
}}
{name} = scf.if {name}_receives -> {value.type} {{
  %received = ccl.recv from {sender} {clause} : {value.type}
  scf.yield %received : {value.type}
}} else {{
  scf.yield {value.name} : {value.type}
}}""")
        return self.values.append(
            Value(name, value.element, value.extents, arrays, value.is_rounded)
        )

    def add_pattern(self):
        """Two ops that the optimiser may turn into one, or one that it may hoist."""
        partition = self.random.choice(self.partitions)
        operand = self.draw_operand(1, "sum")
        reduction, axis = {"reduction": "sum"}, {"axis": 0}
        allreduce, piece = ("allreduce", "", reduction), ("piece", "axis 0", axis)
        steps = self.random.choice(
            [
                [allreduce, piece],
                [
                    ("reduce_scatter", "axis 0", reduction | axis),
                    ("allgather", "axis 0 uneven", axis),
                ],
                [("allgather", "axis 0", axis), piece],
                [allreduce, ("broadcast", "root 0", {"root": 0})],
                [allreduce],
            ]
        )
        for kind, clauses, options in steps:
            if operand in self.values[-1:] and kind != steps[0][0]:
                self.values.pop()
            source = operand
            [operand] = self.emit(kind, [operand], partition, clauses, options)
        if len(steps) == 1:
            name = operand.name
            inside = self.lines.pop().replace(name, "%inside", 1)
            self.lines.append(f"""
{name}_zero = arith.constant 0 : index
{name}_one = arith.constant 1 : index
{name}_two = arith.constant 2 : index
{name} = scf.for %trip = {name}_zero to {name}_two step {name}_one
    iter_args(%last = {source.name}) -> {operand.type} {{
  {inside}
  scf.yield %inside : {operand.type}
}}""")
