"""Compiled collectives on two ranks against Open MPI on two processes."""

import argparse
import json
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

BIN = Path(__file__).resolve().parents[1] / "build" / "bin"
SIZES = [64 * 4**step for step in range(11)]
ELEMENT_BYTES = {"f32": 4, "bf16": 2, "i32": 4}
WITH_AXIS = ["allgather", "reduce_scatter", "scatter", "gather", "alltoall"]
KINDS = ["allreduce", "broadcast", *WITH_AXIS, "reduce", "permute", "send"]
COLUMNS = [
    "threads",
    "processes",
    "floor",
    "mpi",
    "mpi floor",
    "threads, C",
    "processes, C",
    "mpi, C",
]

Times = dict[str, list[float]]


@dataclass(frozen=True)
class Workload:
    kind: str
    type: str
    bytes: int
    rows: int = 1
    tensors: int = 1

    @property
    def entry(self) -> str:
        return "_".join(map(str, asdict(self).values()))

    def shape(self, parts: int) -> str:
        columns = self.bytes // ELEMENT_BYTES[self.type] // self.rows // parts
        return f"{self.rows}x{columns}x{self.type}"


def in_value_form(workload: Workload) -> str:
    whole, half = (f"tensor<{workload.shape(parts * workload.tensors)}>" for parts in (1, 2))
    source, result, op = {
        "allreduce": (whole, whole, f"allreduce sum {{}} : {whole}"),
        "permute": (whole, whole, f"permute {{}} shift 1 wrap : {whole}"),
        "allgather": (half, whole, f"allgather {{}} axis 1 : {half} -> {whole}"),
        "scatter": (whole, half, f"scatter {{}} root 0 axis 1 : {whole} -> {half}"),
        "reduce_scatter": (whole, half, f"reduce_scatter sum {{}} axis 1 : {whole} -> {half}"),
        "alltoall": (whole, whole, f"alltoall {{}} split 1 concat 1 : {whole} -> {whole}"),
    }[workload.kind]
    each = range(workload.tensors)
    types = ", ".join(result for _ in each)
    return "\n".join(
        [
            f"({', '.join(f'%x{index}: {source}' for index in each)}) -> ({types}) {{",
            *(f"%y{index} = ccl.{op.format(f'%x{index}')}" for index in each),
            f"return {', '.join(f'%y{index}' for index in each)} : {types} }}",
        ]
    )


def on_buffers(workload: Workload) -> str:
    """The ops whose value form does more than MPI's call, such as zeroing a result."""
    whole, none = f"memref<{workload.shape(1)}>", f"memref<0x0x{workload.type}>"
    source = f"memref<{workload.shape(2)}>" if workload.kind == "gather" else whole
    if workload.kind == "barrier":
        return "() { ccl.barrier return }"
    if workload.kind == "broadcast":
        op = f"ccl.broadcast_into ins(%x : {whole}) outs(%x : {whole}) root 0"
        return f"(%x: {whole}) {{ {op} return }}"
    if workload.kind == "send":
        first = f"ccl.send %x to 1 : {whole} ccl.recv_into outs(%y : {whole}) from 1"
        second = f"ccl.recv_into outs(%y : {whole}) from 0 ccl.send %x to 0 : {whole}"
    else:
        name, axis = (
            ("gather_into", "axis 1") if workload.kind == "gather" else ("reduce_into sum", "")
        )
        first, second = (
            f"ccl.{name} ins(%x : {source}) outs({destination}) root 0 {axis}"
            for destination in (f"%y : {whole}", f"%none : {none}")
        )
    return f"""(%x: {source}, %y: {whole}) {{
        %rank = ccl.rank
        %zero = arith.constant 0 : index
        %first = arith.cmpi eq, %rank, %zero : index
        %none = memref.alloc() : {none}
        scf.if %first {{ {first} }} else {{ {second} }}
        return }}"""


def program_for(workload: Workload) -> str:
    needs_buffers = workload.kind in ("barrier", "broadcast", "send", "gather", "reduce")
    return (
        f"func.func @{workload.entry}{(on_buffers if needs_buffers else in_value_form)(workload)}"
    )


def list_series(kinds: list[str], types: list[str]) -> Iterator[tuple[str, list[Workload]]]:
    yield "barrier", [Workload("barrier", "f32", 0)]
    for kind in kinds:
        for element in types:
            yield f"{kind} {element}", [Workload(kind, element, size) for size in SIZES]
            if kind in WITH_AXIS:
                # As square as powers of two allow.
                rows = [2 ** ((size // ELEMENT_BYTES[element]).bit_length() // 2) for size in SIZES]
                pairs = zip(SIZES, rows, strict=True)
                yield f"{kind} {element} inner", [Workload(kind, element, *pair) for pair in pairs]
    if "allreduce" in kinds:
        yield "256 allreduces of 4 KiB", [Workload("allreduce", "f32", 256 * 4096, tensors=256)]


def measure(workloads: list[Workload]) -> Iterator[Times]:
    """Yields each contender's microseconds by round. `peer` is the fastest way in MPI."""
    with tempfile.TemporaryDirectory() as name:
        text, library, listing = (Path(name, file) for file in ("all.mlir", "all.so", "all.json"))
        text.write_text("\n".join(map(program_for, workloads)))
        listing.write_text(json.dumps([{"entry": w.entry, **asdict(w)} for w in workloads]))
        subprocess.run([BIN / "ccl-compile", text, "--world-size=2", "-o", library], check=True)
        mpirun = "mpirun -n 2 --allow-run-as-root --bind-to none --mca pml ob1 --mca btl self,vader"
        command = [*mpirun.split(), str(BIN / "ccl-bench"), str(library), str(listing)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            for line in process.stdout or ():
                times = json.loads(line)
                peers = [rounds for name, rounds in times.items() if name.startswith("peer")]
                peer = min(peers, key=statistics.median)
                # An entry on MPI begins with one handshake, to check that the ranks agree.
                checked = [sum(pair) for pair in zip(peer, times["handshake"], strict=True)]
                yield {**times, "peer": peer, "mpi floor": checked}
        if process.returncode:
            raise SystemExit(1)


def speedups(times: Times, name: str) -> list[float]:
    return [peer / ours for peer, ours in zip(times["peer"], times[name], strict=True)]


def summarise(series: list[Times], name: str) -> str:
    """The geometric mean over the sizes: of their medians, and of their quartiles."""
    quartiles = [
        statistics.quantiles(speedups(times, name), method="inclusive") for times in series
    ]
    low, middle, high = map(statistics.geometric_mean, zip(*quartiles, strict=True))
    return f"{name} {middle:.2f}x ({low:.2f}-{high:.2f})"


def describe(workload: Workload, times: Times, names: list[str]) -> str:
    median = statistics.median
    ours = (f"{n} {median(times[n]):.2f} ({median(speedups(times, n)):.2f}x)" for n in names)
    peer = f"handshake {median(times['handshake']):.2f}  Open MPI {median(times['peer']):.2f}"
    return f"  {workload.bytes:>9} B  us: {peer}  {'  '.join(ours)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--types", nargs="+", choices=ELEMENT_BYTES, default=list(ELEMENT_BYTES))
    options = parser.parse_args()
    all_series = list(list_series(options.kinds, options.types))
    measured = measure([workload for _, series in all_series for workload in series])
    print("Ratios are Open MPI's time over ours. A handshake shows how near the two cores are.")
    for title, workloads in all_series:
        series = [next(measured) for _ in workloads]
        names = [name for name in COLUMNS if name in series[0]]
        print(f"{title}: {'  '.join(summarise(series, name) for name in names)}")
        for workload, times in zip(workloads, series, strict=True):
            print(describe(workload, times, names), flush=True)
    # Lets the run end, and fail if it does.
    next(measured, None)


if __name__ == "__main__":
    main()
