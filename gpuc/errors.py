"""The errors that bad input or a driver causes. Each message names the cause and the remedy."""


class GpucError(Exception):
    """Base of every error that bad input or a driver causes."""


class ModelError(GpucError):
    """The source model is damaged, or cannot be compiled with the given options."""


class UnsupportedError(ModelError):
    """The source model is sound, but uses something that gpuc cannot compile."""


class ArtifactError(GpucError):
    """A .gpuc file is damaged, or is not one."""


class InputError(GpucError):
    """An input's name, shape, type or value is not one that the model takes."""


class DeviceError(GpucError):
    """There is no usable GPU, or its driver failed."""
