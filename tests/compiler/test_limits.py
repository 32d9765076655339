"""Models that are larger than ES 3.1's minimum limits in some way still run within them."""

import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import gpuc
from fixtures.download import fetch
from gpuc import ir
from gpuc.artifact import Limits
from gpuc.kernels.target import Target
from gpuc.ops import math, movement, windows
from tests.graphs import assert_runs_as_meant, compile_ir, graph_of, random_graph, weights
from tests.harness import noise

SMALL = Target(limits=Limits(storage_block_bytes=1 << 16, workgroup_count=(37, 1, 1)))


def assert_within(model, limits):
    for program in model.programs:
        source = model.shader_source(program)
        assert np.prod(program.workgroup_size) <= limits.workgroup_invocations
        assert np.less_equal(program.num_workgroups, limits.workgroup_count).all()
        assert source.count(" buffer ") == len(program.objects)
        assert all(block.binding < limits.storage_blocks for block in program.objects)
        assert all(b.range.size <= limits.storage_block_bytes and b.range.offset % 256 == 0 for b in program.objects)
        assert sum(map(int, re.findall(r"shared uvec4 \w+\[(\d+)\]", source))) * 16 <= limits.shared_bytes
        assert "#extension" not in source


def check(*outputs, target=SMALL, feeds=None):
    graph = graph_of(*outputs)
    model = compile_ir(graph, target)
    assert_within(model, target.limits)
    assert_runs_as_meant(graph, model, feeds)
    return model


def floats(*shape, name="x"):
    return ir.placeholder(name, shape, np.float32)


def test_portable_shaders_are_valid_glsl_es_within_the_minimum_limits(tmp_path):
    models = [compile_ir(random_graph(seed)) for seed in range(30)]
    models += [gpuc.compile(fetch(name)) for name in ("pose_landmark_full.tflite", "selfie_segmentation.tflite")]
    models.append(gpuc.compile(fetch("ch_PP-OCRv4_rec_infer.onnx"), shapes={"x": (1, 3, 48, 320)}))
    for model in models:
        assert_within(model, Limits())
    for n, source in enumerate({model.shader_source(program) for model in models for program in model.programs}):
        (tmp_path / f"{n}.comp").write_text(source)
    result = subprocess.run(["glslangValidator", *tmp_path.iterdir()], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_relu_on_40_million_elements():
    x = np.resize(noise(1009), 40_000_000)
    model = compile_ir(graph_of(math.relu(floats(x.size))))
    assert_within(model, Limits())
    with gpuc.Session(model) as session:
        assert np.array_equal(session.run({"x": x})["y0"], np.maximum(x, 0))


def test_activations_larger_than_a_block():
    x, window = floats(1, 90, 70, 8), [windows.Slide(3).same(90)] * 2
    y = math.relu(windows.convolve(x, weights(3, 3, 8, 13), window))
    y = y + windows.convolve(y, weights(3, 3, 1, 13), window)
    model = check(y, math.mean(y, [1, 2]))
    assert model.manifest.arena_size > 4 * SMALL.limits.storage_block_bytes


def test_weights_larger_than_a_block():
    check(math.matmul(floats(3, 300), weights(300, 333)))


def test_a_table_larger_than_all_the_blocks():
    indices = ir.placeholder("indices", (2, 9), np.int32)
    picked = np.random.default_rng(0).integers(-4000, 4000, (2, 9), np.int32)
    check(movement.gather(weights(4000, 24), indices, 0), feeds={"indices": picked})


def test_a_transpose_larger_than_a_block():
    check(math.relu(ir.transpose(floats(170, 180), (1, 0))))


def test_many_operands_spread_over_more_than_all_the_blocks():
    x = floats(1, 40, 40, 4)
    parts = [windows.pool("max", x + n, [windows.Slide(2).same(40)] * 2) for n in range(32)]
    check(windows.pool("add", ir.concat(parts, -1), [windows.Slide(2, 2)] * 2))


def test_a_transpose_far_larger_than_all_the_blocks():
    check(math.relu(ir.transpose(floats(400, 420), (1, 0))))


def test_grids_are_cut_at_the_limit():
    model = check(math.relu(floats(100_000, 3)), target=replace(SMALL, limits=Limits(workgroup_count=(37, 1, 1))))
    assert len(model.programs) > len(model.shaders)


@pytest.mark.parametrize(("shape", "axes"), [((200_000,), [0]), ((1, 300, 300, 4), [1, 2]), ((3, 70_001, 2), [1, 2])])
def test_long_sums_are_whole(shape, axes):
    check(ir.reduce("add", floats(*shape), axes), target=Target(), feeds={"x": np.ones(shape, np.float32)})


def test_a_long_contraction_is_whole():
    check(math.matmul(floats(1, 300_001), weights(300_001, 3)), target=Target())


def test_an_index_out_of_range_stays_within_its_tensor():
    indices, table = ir.placeholder("indices", (4,), np.int32), floats(5, 3)
    graph = graph_of(movement.gather(math.softmax(table, 0), indices, 0))
    assert_runs_as_meant(graph, feeds={"x": noise(5, 3), "indices": np.int32([5, -6, (1 << 31) - 1, -(1 << 31)])})
