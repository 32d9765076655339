"""Small artifacts with hand-written shaders, so that the runtime is tested without the compiler."""

import numpy as np

from gpuc.artifact import (
    Access,
    CompiledModel,
    CompiledModelOptions,
    Manifest,
    Object,
    Parameter,
    ProgramInfo,
    Range,
    SerializedCompiledModelBuilder,
    Space,
    Tensor,
)

SIZE = 256


def shader(body, element="float", declarations=""):
    """Each invocation runs `body` with `i` as its index in its sample, and every buffer has 64 elements a sample."""
    blocks = "".join(
        f"layout(std430, binding = {space.value}) buffer Block{name} {{ {element} {name}[]; }};\n"
        for space, name in zip(Space, ["arena", "w", "x", "y"], strict=True)
    )
    index = "int i = int(gl_GlobalInvocationID.x + 64u * gl_WorkGroupID.z);"
    return f"#version 310 es\n{blocks}{declarations}\nvoid main() {{\n{index}\n{body}\n}}\n"


def tensor(name, shape=(4,), dtype="float32", storage=None, offset=0):
    return Tensor(name, shape, dtype, storage or dtype, offset)


def model(*programs, weights=(0,), dynamic_batch=False, **manifest):
    """A program is a shader, or a shader and what differs from the usual `add_program` arguments."""
    builder = SerializedCompiledModelBuilder()
    builder.add_constant(np.array(weights, np.float32))
    for program in programs:
        source, changes = (program, {}) if isinstance(program, str) else program
        usual = {
            "parameters": [],
            "objects": [Object(Access.READ_WRITE, space.value, "float", Range(space, 0, SIZE)) for space in Space],
            "workgroup_size": (4, 1, 1),
            "num_workgroups": (1, 1, 1),
            "info": ProgramInfo(),
        }
        builder.add_program(shader_index=builder.add_shader(source), **usual | changes)
    shape = (1, 4) if dynamic_batch else (4,)
    usual = {"inputs": (tensor("x", shape),), "outputs": (tensor("y", shape),)}
    sizes = {"arena_size": SIZE, "inputs_size": SIZE, "outputs_size": SIZE}
    return CompiledModel(builder.finalize(CompiledModelOptions(dynamic_batch), Manifest(**usual | sizes | manifest)))


def scaler(factor, **options):
    """y = x * factor + 1, through the arena, a constant and a uniform."""
    add = shader("y[i] = arena[i] + bias;", declarations="uniform float bias;")
    return model(
        shader("arena[i] = x[i] * w[0];"),
        (add, {"parameters": [Parameter("bias", "float", (1.0,))]}),
        weights=[factor],
        **options,
    )
