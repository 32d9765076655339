"""Artifacts with a fault put in, behind a good checksum."""

from dataclasses import replace

import numpy as np

import gpuc
from gpuc.artifact import SerializedCompiledModelBuilder, Space


def rebuilt(model, programs=None, shaders=None, constants=None, **manifest):
    builder = SerializedCompiledModelBuilder()
    for shader in shaders or model.shaders:
        builder.add_shader(shader)
    builder.add_constant(bytes(model.constants if constants is None else constants))
    for program in model.programs if programs is None else programs:
        builder.add_program(**vars(program))
    return builder.finalize(model.options, replace(model.manifest, **manifest))


def with_program(model, index, **changes):
    """The changes may be to its `info` too."""
    programs = list(model.programs)
    info = {name: changes.pop(name) for name in list(changes) if hasattr(programs[index].info, name)}
    programs[index] = replace(programs[index], info=replace(programs[index].info, **info), **changes)
    return rebuilt(model, programs)


def weights_of(model, index):
    """The largest range of constants that a program reads, if it reads any."""
    places = [place for place in model.programs[index].info.reads if place.space == Space.CONSTANTS]
    return max(places, key=lambda place: place.size, default=None)


def with_shuffled(model, place):
    """Whole words change places, so the weights keep their sizes whatever their type."""
    constants = np.array(model.constants)
    np.random.default_rng(0).shuffle(constants[place.offset : place.end].view(np.uint32))
    return rebuilt(model, constants=constants)


def failures(artifact, **options):
    return {check.name: check.detail for check in gpuc.check(artifact, **options) if not check.passed}
