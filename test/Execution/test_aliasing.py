"""Tensors are values, however many of them end up in one buffer."""

import pytest
from harness import Runner, main

T = "tensor<2xi32>"
START = f"""%rank = ccl.rank
    %zero = arith.constant 0 : index
    %one = arith.constant 1 : index
    %two = arith.constant 2 : index
    %own = arith.index_cast %rank : index to i32
    %x = tensor.from_elements %own, %own : {T}
    %x1 = arith.constant dense<1> : {T}
    %t = arith.addi %x, %x1 : {T}"""
# Each makes %a and %b. On rank r, %t is r + 1.
PRODUCERS = {
    "call returns one tensor twice": (
        f"%a, %b = func.call @twice(%t) : ({T}) -> ({T}, {T})",
        [6, 6],
        [2, 4],
    ),
    "call returns its argument twice": (
        f"%a, %b = func.call @both(%t) : ({T}) -> ({T}, {T})",
        [3, 3],
        [1, 2],
    ),
    "call returns a constant": (
        f"%a, %b = func.call @constant() : () -> ({T}, {T})",
        [14, 14],
        [7, 7],
    ),
    "call returns merged duplicates": (
        f"%a, %b = func.call @duplicates(%t) : ({T}) -> ({T}, {T})",
        [6, 6],
        [3, 3],
    ),
    "loop yields one tensor twice": (
        f"""%a, %b = scf.for %i = %zero to %two step %one iter_args(%p = %t, %q = %x1) -> ({T}, {T}) {{
            %sum = ccl.allreduce sum %p : {T}
            %next = arith.addi %q, %sum : {T}
            scf.yield %next, %next : {T}, {T}
        }}""",
        [24, 24],
        [12, 12],
    ),
    "switch yields one tensor twice, or a constant": (
        f"""%a, %b = scf.index_switch %rank -> {T}, {T}
            case 0 {{
              %d = arith.addi %t, %t : {T}
              scf.yield %d, %d : {T}, {T}
            }}
            default {{ scf.yield %x1, %x1 : {T}, {T} }}""",
        [3, 3],
        [2, 1],
    ),
}
FUNCTIONS = f"""
func.func private @twice(%x: {T}) -> ({T}, {T}) {{
  %y = arith.addi %x, %x : {T}
  return %y, %y : {T}, {T}
}}
func.func private @both(%x: {T}) -> ({T}, {T}) {{
  return %x, %x : {T}, {T}
}}
func.func private @constant() -> ({T}, {T}) {{
  %y = arith.constant dense<7> : {T}
  return %y, %y : {T}, {T}
}}
func.func private @duplicates(%x: {T}) -> ({T}, {T}) {{
  %a = ccl.allreduce sum %x : {T}
  %b = ccl.allreduce sum %x : {T}
  return %a, %b : {T}, {T}
}}
"""


@pytest.fixture(params=[0, 2], ids=["O0", "O2"])
def at_each_level(threads, request):
    return Runner(threads.folder, threads.cache, threads.backend, request.param)


@pytest.mark.parametrize("name", PRODUCERS)
def test_writing_one_result_leaves_the_other(at_each_level, name):
    producer, sums, others = PRODUCERS[name]
    body = f"{START}\n{producer}\n%y = ccl.allreduce sum %a : {T}"
    results = at_each_level.results(FUNCTIONS + main("", body, y=T, b=T), 2)
    assert results == [
        [[total] * 2, [other] * 2] for total, other in zip(sums, others, strict=True)
    ]


LINKS = {
    "compute": f"%m{{0}} = ccl.permute %v{{0}} shift 1 wrap : {T}\n%v{{1}} = arith.addi %m{{0}}, %x1 : {T}",
    "branch": f"""%v{{1}} = scf.if %yes -> {T} {{{{
        %m = arith.addi %v{{0}}, %x1 : {T}
        scf.yield %m : {T} }}}} else {{{{ scf.yield %v{{0}} : {T} }}}}""",
    "loop": f"""%v{{1}} = scf.for %i = %zero to %trips step %one iter_args(%p = %v{{0}}) -> {T} {{{{
        %m = arith.addi %p, %x1 : {T}
        scf.yield %m : {T} }}}}""",
    "call": f"%v{{1}} = func.call @next(%v{{0}}) : ({T}) -> {T}",
}


@pytest.mark.parametrize("link", LINKS)
def test_long_chains_keep_earlier_values(at_each_level, link):
    """The compiler cuts such chains. An early tensor is read, and written to, at the end."""
    body = f"""{START}
        %yes = arith.cmpi ult, %rank, %two : index
        %trips = arith.select %yes, %one, %two : index
        %v0 = arith.addi %t, %x : {T}
        {chr(10).join(LINKS[link].format(step, step + 1) for step in range(200))}
        %late = linalg.fill ins(%own : i32) outs(%v3 : {T}) -> {T}"""
    text = f"""func.func private @next(%x: {T}) -> {T} {{
        %one = arith.constant dense<1> : {T}
        %y = arith.addi %x, %one : {T}
        return %y : {T} }}"""
    results = at_each_level.results(text + main("", body, v200=T, v24=T, late=T), 2)
    assert results == [[[2 * r + 201] * 2, [2 * r + 25] * 2, [r] * 2] for r in range(2)]


def test_a_partly_written_destination_keeps_the_rest(at_each_level):
    body = f"""{START}
        %wide = tensor.concat dim(0) %t, %t : ({T}, {T}) -> tensor<4xi32>
        %part = linalg.generic {{iterator_types = ["parallel"],
            indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (2 * i)>]}}
            ins(%x1 : {T}) outs(%wide : tensor<4xi32>) {{
          ^bb0(%in: i32, %out: i32): linalg.yield %in : i32
        }} -> tensor<4xi32>
        %y = ccl.broadcast %part root 1 : tensor<4xi32>"""
    assert at_each_level.results(main("", body, y="tensor<4xi32>"), 2) == [[[1, 2, 1, 2]]] * 2


def test_rules_that_feed_each_other(at_each_level):
    body = f"""{START}
        %a = ccl.allreduce sum %t : {T}
        %u = arith.addi %t, %t : {T}
        %part = ccl.reduce_scatter sum %u axis 0 : {T} -> tensor<1xi32>
        %b = ccl.allgather %part axis 0 : tensor<1xi32> -> {T}
        %y = arith.addi %a, %b : {T}"""
    assert at_each_level.results(main("", body, y=T), 2) == [[[9, 9]]] * 2


def test_empty_operands_and_bit_casts(at_each_level):
    body = f"""{START}
        %none = tensor.empty() : tensor<0xi32>
        %negative = arith.subi %x, %t : {T}
        %same = tensor.concat dim(0) %negative, %none : ({T}, tensor<0xi32>) -> {T}
        %y = tensor.bitcast %same : {T} to tensor<2xui32>"""
    assert at_each_level.results(main("", body, y="tensor<2xui32>"), 1) == [[[2**32 - 1] * 2]]
