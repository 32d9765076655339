import os
import random
import struct
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import gpuc
from gpuc.artifact import (
    ALIGNMENT,
    Access,
    Allocation,
    CompiledModel,
    CompiledModelOptions,
    DeserializationHandler,
    Guard,
    Limits,
    Manifest,
    Object,
    Origin,
    Parameter,
    Program,
    ProgramInfo,
    Quantization,
    Range,
    SerializedCompiledModelBuilder,
    Space,
    State,
    Tensor,
    atomic_write,
    builder,
    deserialize_compiled_model,
)
from gpuc.artifact.envelope import checksum

SHADER = "#version 310 es\n#extension GL_EXT_a : require\nvoid main() {}\n"
WEIGHTS = np.arange(5, dtype=np.float32)
PROGRAM = Program(
    parameters=(
        Parameter("offsets", "int", (-(2**31), 0, 2**31 - 1)),
        Parameter("mask", "uvec2", (1, 2**32 - 1)),
        Parameter("scale", "float", (0.1,)),
    ),
    objects=(
        Object(Access.READ, 0, "vec4", Range(Space.CONSTANTS, 0, 256)),
        Object(Access.READ_WRITE, 3, "uint", Range(Space.ARENA, 1 << 32, 512)),
    ),
    workgroup_size=(8, 4, 2),
    num_workgroups=(3, 65535, 1),
    shader_index=0,
    info=ProgramInfo(
        reads=(Range(Space.INPUTS, 0, 12), Range(Space.CONSTANTS, 0, 20)),
        writes=(Range(Space.OUTPUTS, 16, 4),),
        barrier=False,
        source_ops=("Conv é", "Relu"),
        flops=1 << 40,
    ),
)
MANIFEST = Manifest(
    inputs=(Tensor("x", (1, 3), "uint8", "uint8", 0, Quantization((0.5, 0.25, 2.0), (-1, 0, 128), 1)),),
    outputs=(Tensor("y", (1,), "int64", "int32", 16), Tensor("", (1, 0), "bool", "int32", 0)),
    states=(State(16, 32, 8), State(32, 48, 4)),
    guards=(Guard(64, "too large"),),
    arena_size=(1 << 32) + 512,
    inputs_size=256,
    outputs_size=256,
    allocations=(Allocation(0, 64, 0, 0),),
    requires=Limits(256, (8, 4, 2), (3, 65535, 1), 100, 2, 1 << 31, ("GL_EXT_a",)),
    origin=Origin("onnx", "ab", (("w.bin", "cd"),), "1.2"),
)
OPTIONS = CompiledModelOptions(True, "fp16", "mali", (("x", (1, 3)), ("s", ())), (("n", 7),), "serve")


def build(program=PROGRAM, manifest=MANIFEST):
    out = SerializedCompiledModelBuilder()
    out.add_shader(SHADER)
    out.add_constant(WEIGHTS)
    out.add_program(**vars(program))
    return out.finalize(OPTIONS, manifest)


def test_every_record_survives_the_file():
    model = CompiledModel(build())
    assert (model.shaders, model.programs, model.manifest, model.options) == ((SHADER,), (PROGRAM,), MANIFEST, OPTIONS)
    assert model.constants == WEIGHTS.tobytes().ljust(ALIGNMENT, b"\0")
    assert model.inputs[0].shape == (-1, 3)
    assert model.to_bytes() == build()


def test_an_empty_model():
    model = CompiledModel(SerializedCompiledModelBuilder().finalize(CompiledModelOptions()))
    assert (model.shaders, model.programs, model.manifest, len(model.constants)) == ((), (), Manifest(), 0)


def test_the_handler_hears_the_records_in_order():
    heard = []

    class Handler(DeserializationHandler):
        def on_shader(self, source):
            heard.append(source)

        def on_program(self, parameters, objects, workgroup_size, num_workgroups, shader_index):
            heard.append(shader_index)

        def on_options(self, options):
            heard.append(options)

    out = SerializedCompiledModelBuilder()
    for source in "a", "b", "a":
        out.add_program([], [], (1, 1, 1), (1, 1, 1), out.add_shader(source))
    deserialize_compiled_model(out.finalize(OPTIONS), Handler())
    assert heard == ["a", "b", 0, 1, 0, OPTIONS]


def test_a_handlers_own_error_passes_through():
    class Handler(DeserializationHandler):
        def on_shader(self, source):
            raise ValueError("mine")

    with pytest.raises(ValueError, match="mine"):
        deserialize_compiled_model(build(), Handler())


def test_the_workgroup_size_follows_the_directives():
    lines = CompiledModel(build()).shader_source(PROGRAM).splitlines()
    assert lines.pop(2) == "layout(local_size_x = 8, local_size_y = 4, local_size_z = 2) in;"
    assert lines == SHADER.splitlines()


def test_constants_are_aligned_stored_once_and_mapped(tmp_path):
    out = SerializedCompiledModelBuilder()
    matrix = np.arange(6, dtype=np.int16).reshape(2, 3)
    items = [b"abc", matrix.T, np.array(7, np.int32), np.zeros((0, 2)), matrix[0, ::2], np.array([True])]
    places = [out.add_constant(item) for item in items]
    assert out.add_constant(matrix.T.tobytes()) == places[1]
    CompiledModel(out.finalize(CompiledModelOptions())).save(tmp_path / "m.gpuc")

    constants = gpuc.load(tmp_path / "m.gpuc").constants
    assert len(constants) == out.constants_size == ALIGNMENT
    assert constants.readonly and np.asarray(constants).ctypes.data % ALIGNMENT == 0
    for item, place in zip(items, places, strict=True):
        assert place.offset % 16 == 0
        assert constants[place.offset : place.end] == (item if isinstance(item, bytes) else item.tobytes())


def test_constants_are_held_once_from_the_first_that_is_added():
    tracemalloc.start()
    out = SerializedCompiledModelBuilder()
    for n in range(32):
        out.add_constant(np.full(1 << 18, n, np.float32))
    CompiledModel(out.finalize(CompiledModelOptions()))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 32 << 20 < peak < 38 << 20  # A growing buffer reserves an eighth more, and one array is in hand.


def test_a_file_too_large_for_the_format_is_refused(monkeypatch):
    monkeypatch.setattr(builder, "_MAX_FILE_SIZE", 1000)
    with pytest.raises(gpuc.ArtifactError, match="less than 2 GiB"):
        build()


@pytest.mark.parametrize("data", [b"", b"GPUC", b"\x1c\0\0\0TFL3" + bytes(100)])
def test_foreign_files_are_refused(data, tmp_path):
    (tmp_path / "m.gpuc").write_bytes(data)
    with pytest.raises(gpuc.ArtifactError, match=r"m\.gpuc: not a gpuc artifact"):
        gpuc.load(tmp_path / "m.gpuc")


def test_any_cut_or_flipped_bit_is_refused():
    data = build()
    for index in range(8, len(data)):
        for damaged in data[:index], data[:index] + bytes([data[index] ^ 4]) + data[index + 1 :]:
            with pytest.raises(gpuc.ArtifactError, match="truncated or damaged"):
                gpuc.load(damaged)


def test_a_newer_format_is_refused(monkeypatch):
    monkeypatch.setattr(builder, "FORMAT_VERSION", 2)
    with pytest.raises(gpuc.ArtifactError, match=r"format version 2.*upgrade gpuc"):
        gpuc.load(build())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shader_index": 1}, "shader 1 of 1"),
        ({"num_workgroups": (1, 1, 2)}, "z axis"),
        ({"objects": (Object(Access.READ, 2, "int", Range(Space.CONSTANTS, 0, 260)),)}, "byte 260 of the constants"),
        ({"objects": (Object(Access.READ, 2, "int", Range(Space.ARENA, 16, 16)),)}, "not a multiple of 256"),
        ({"info": ProgramInfo(writes=(Range(Space.OUTPUTS, 256, 1),))}, "byte 257 of the outputs"),
        ({"parameters": (Parameter("m", "mat2", (0.0,) * 4),)}, "unknown type 'mat2'"),
        ({"parameters": (Parameter("v", "vec2", (0.0,) * 3),)}, "has 3 values"),
    ],
)
def test_a_program_out_of_bounds_is_refused(changes, message):
    with pytest.raises(gpuc.ArtifactError, match=message):
        gpuc.load(build(program=replace(PROGRAM, **changes)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"inputs": (Tensor("x", (1, 65), "float32", "float32", 0),)}, "'x' ends at byte 260"),
        ({"inputs": (Tensor("x", (1,), "object", "int32", 0),)}, "unknown element type 'object'"),
        ({"inputs": (Tensor("x", (2,), "int32", "int32", 0),)}, "no first axis of 1"),
        ({"states": (State(0, 250, 8),)}, "a state ends"),
        ({"guards": (Guard(256, ""),)}, "a guard ends"),
        ({"allocations": (Allocation(0, 4, 0, 1),)}, "program 0 to 1 of 1"),
        ({"inputs_size": 300}, "size, 300, is not a multiple"),
    ],
)
def test_a_manifest_out_of_bounds_is_refused(changes, message):
    with pytest.raises(gpuc.ArtifactError, match=message):
        gpuc.load(build(manifest=replace(MANIFEST, **changes)))


def test_damage_behind_a_good_checksum_raises_only_artifact_errors():
    rng, data, refused = random.Random(0), build(), 0
    for _ in range(1000):
        body = bytearray(data[:-4])
        word = rng.choice([0, 1, 2**31, 2**32 - 1, rng.randrange(len(body)), rng.getrandbits(32)])
        struct.pack_into("<I", body, rng.randrange(0, len(body) - ALIGNMENT, 2), word)
        try:
            gpuc.load(bytes(body) + checksum(body))
        except gpuc.ArtifactError:
            refused += 1
    assert refused > 300


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "m.gpuc"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert [(each, each.read_bytes()) for each in tmp_path.iterdir()] == [(path, b"old")]


def test_a_saved_file_has_ordinary_permissions_and_can_replace_its_own_source(tmp_path):
    path = tmp_path / "m.gpuc"
    path.write_bytes(build())
    mode = path.stat().st_mode
    gpuc.load(path).save(path)
    assert (path.stat().st_mode, path.read_bytes()) == (mode, build())


def test_a_pipe_is_written_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        gpuc.load(build()).save(pipe)
        assert reader.read() == build()


def test_missing_paths_are_named(tmp_path):
    with pytest.raises(gpuc.GpucError, match=r"cannot read .*none\.gpuc: No such file"):
        gpuc.load(tmp_path / "none.gpuc")
    with pytest.raises(gpuc.GpucError, match=r"cannot write .*m\.gpuc: No such file"):
        gpuc.load(build()).save(tmp_path / "none" / "m.gpuc")


def test_a_builder_can_go_on_after_it_has_made_a_file():
    def build(also_midway):
        builder = SerializedCompiledModelBuilder()
        builder.add_constant(b"first")
        early = builder.finalize(CompiledModelOptions()) if also_midway else None
        builder.add_shader("#version 310 es\n" * 99)
        builder.add_constant(b"second")
        return early, builder.finalize(CompiledModelOptions())

    early, late = build(also_midway=True)
    assert late == build(also_midway=False)[1]
    assert bytes(gpuc.load(early).constants) == b"first".ljust(256, b"\0")
