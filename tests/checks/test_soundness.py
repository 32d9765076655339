from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuc import ir
from gpuc.artifact import Access, Range, Space, builder
from gpuc.kernels.families import TARGETS
from gpuc.ops import math, windows
from tests.checks.tampering import failures, rebuilt, with_program
from tests.graphs import compile_ir, graph_of, host, large_gpu, random_graph, relaying, weights


@pytest.fixture(scope="module")
def model():
    """Five programs in a row, whose tensors take turns in the arena."""
    x = ir.placeholder("x", (1, 9, 9, 8), "float32")
    for seed in range(5):
        x = math.relu(windows.convolve(x, weights(3, 3, 8, 8, seed=seed), [windows.Slide(3).same(9)] * 2))
    model = compile_ir(graph_of(x))
    assert len(model.programs) == 5
    assert not failures(rebuilt(model))
    return model


TARGET_MAKERS = [host, large_gpu, relaying, lambda: replace(TARGETS["mali"], burst=3000)]


@settings(max_examples=40, derandomize=True, database=None, deadline=None)
@given(st.integers(0, 10_000), st.sampled_from(TARGET_MAKERS), st.sampled_from(["fp32", "fp16"]), st.booleans())
def test_what_the_compiler_makes_is_sound(seed, target, precision, small_blocks):
    target = target()
    if small_blocks and not target.relay_threads:
        target = replace(target, limits=replace(target.limits, storage_block_bytes=64 << 10))
    assert not failures(compile_ir(random_graph(seed), target, precision=precision).to_bytes())


def test_damage_fails_the_first_check_and_all_that_need_it(model, monkeypatch):
    found = failures(model.to_bytes()[:-9], max_dispatches=9)
    assert "truncated" in found.pop("format")
    assert set(found.values()) == {"not run: the format check failed"}
    assert "dispatches" in found
    assert "shader 7 of" in failures(with_program(model, 0, shader_index=7))["bounds"]
    monkeypatch.setattr(builder, "FORMAT_VERSION", 2)
    assert "upgrade gpuc" in failures(rebuilt(model))["format"]


@pytest.mark.parametrize("index", range(1, 5))
def test_each_barrier_is_needed(model, index):
    assert failures(with_program(model, index, barrier=False)) == {
        "barriers": f"program {index} has no barrier, but races with an unfinished program"
    }


@pytest.mark.parametrize("index", range(4))
def test_what_a_dead_tensor_left_does_not_count_as_written(model, index):
    found = failures(with_program(model, index, writes=()))
    assert list(found) == ["dataflow"]
    assert found["dataflow"].startswith(f"program {index + 1} reads bytes")


def test_outputs_and_inputs_are_written_too(model):
    assert failures(with_program(model, 4, writes=())) == {"dataflow": "no program writes all of 'y0'"}
    assert "of the inputs, which nothing has written" in failures(rebuilt(model, inputs=()))["dataflow"]


def test_programs_out_of_order(model):
    first, second, *rest = model.programs
    assert "program 0 reads" in failures(rebuilt(model, [second, first, *rest]))["dataflow"]


def test_tensors_that_overlap(model):
    allocations = model.manifest.allocations
    longer = replace(allocations[0], last_program=4), *allocations[1:]
    assert "are both alive at program 2" in failures(rebuilt(model, allocations=longer))["overlap"]
    assert "not within one live tensor" in failures(rebuilt(model, allocations=allocations[:-1]))["overlap"]
    twice = model.manifest.outputs * 2
    assert failures(rebuilt(model, outputs=twice)) == {"overlap": "'y0' and 'y0' share bytes of the outputs"}


def test_bindings(model):
    objects = model.programs[1].objects
    assert "nothing for its shader's binding 0" in failures(with_program(model, 1, objects=objects[1:]))["bindings"]
    frozen = tuple(replace(block, access=Access.READ) for block in objects)
    assert "which it does not bind for that" in failures(with_program(model, 1, objects=frozen))["bindings"]
    loose = tuple(replace(block, access=Access.READ_WRITE) for block in objects)
    scribbling = with_program(model, 1, objects=loose, writes=(Range(Space.CONSTANTS, 0, 16),))
    assert "which must not change" in failures(scribbling)["bindings"]


@pytest.mark.parametrize(
    "limit", ["workgroup_invocations", "workgroup_size", "workgroup_count", "storage_blocks", "storage_block_bytes"]
)
def test_an_understated_limit(model, limit):
    requires = model.manifest.requires
    value = getattr(requires, limit)
    less = replace(requires, **{limit: value - 1 if isinstance(value, int) else (value[0] - 1, 1, 1)})
    assert list(found := failures(rebuilt(model, requires=less))) == ["requirements"]
    assert f"({limit}" in found["requirements"]


@pytest.mark.parametrize(
    ("line", "lack"),
    [
        ("shared highp vec2 more[9000];", "shared_bytes: needs"),
        ("#extension GL_NV_gpu_shader5 : require", "GL_NV_gpu_shader5: missing"),
    ],
)
def test_what_only_a_shader_shows(model, line, lack):
    shaders = [shader.replace("precision highp int;", f"{line}\nprecision highp int;") for shader in model.shaders]
    assert lack in failures(rebuilt(model, shaders=shaders))["requirements"]
