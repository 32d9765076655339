"""What the fuzzers do to a file, and with it. tests/test_fuzz.py is the quick one, and scripts/fuzz.py the long one."""

import struct
from contextlib import suppress

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message

import gpuc
from gpuc.artifact.envelope import checksum
from gpuc.checks.soundness import check_soundness
from gpuc.cli.inspection import as_json

NUMBERS = [0, 1, 2, 3, 4, 7, -1, -2, 64, 255, 1 << 10, 1 << 14, 1 << 16, 1 << 24, 1 << 30, (1 << 31) - 1, -(1 << 31)]
FLOATS = [0.0, -1.0, 1e-30, 1e4, 1e30, np.inf, np.nan]


def read_artifact(data):
    """With its checksum repaired, so that the damage reaches the parser. Says whether the file was taken."""
    with suppress(gpuc.GpucError):
        model = gpuc.load(data[:-4] + checksum(data[:-4]))
        check_soundness(model), as_json(model), [model.shader_source(program) for program in model.programs]
        return True
    return False


def compile_model(data):
    """Whatever compiles must also be sound. Says whether the file was taken."""
    with suppress(gpuc.ModelError):
        failures = [check for check in check_soundness(gpuc.compile(data)) if not check.passed]
        assert not failures, failures
        return True
    return False


def change_words(data, rng):
    """In place, since moving a FlatBuffer's bytes only ever breaks its first offset."""
    changed = bytearray(data.ljust(12, b"\0"))
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(0, len(changed) - 3, 4)
        old = struct.unpack_from("<i", changed, at)[0]
        if rng.random() < 0.3:
            changed[at + rng.randrange(4)] = rng.randrange(rng.choice([8, 160, 256]))
        else:
            new = rng.choice([rng.choice(NUMBERS), old + rng.choice([-4, -1, 1, 4]), rng.randrange(len(changed))])
            struct.pack_into("<I", changed, at, new & 0xFFFFFFFF)
    return bytes(changed)


def change_fields(data, rng):
    """Of an ONNX model, whose varints change their length with their value."""
    try:
        model = onnx.ModelProto.FromString(data)
    except DecodeError:
        return data
    fields = list(_fields(model))
    for message, field in rng.sample(fields, min(len(fields), rng.choice([1, 1, 2]))):
        old = getattr(message, field.name)
        with suppress(AttributeError, IndexError, TypeError, ValueError):  # The value does not suit the field.
            if not field.is_repeated:
                setattr(message, field.name, _like(old, fields, rng))
            elif field.message_type or rng.random() < 0.2:
                del old[rng.randrange(len(old))]
            else:
                old[rng.randrange(len(old))] = _like(old[0], fields, rng)
    return model.SerializeToString()


def _fields(message):
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                yield from _fields(inner)


def _like(old, fields, rng):
    if isinstance(old, str):
        message, field = rng.choice([pair for pair in fields if pair[1].type == pair[1].TYPE_STRING])
        other = getattr(message, field.name)
        return rng.choice(other) if field.is_repeated else other
    if isinstance(old, bytes):
        return change_words(old, rng)[: len(old)]
    return rng.choice(FLOATS if isinstance(old, float) else [*NUMBERS, 1 << 40, (1 << 63) - 1])


TARGETS = {
    "artifact": (read_artifact, change_words),
    "tflite": (compile_model, change_words),
    "onnx": (compile_model, change_fields),
}
