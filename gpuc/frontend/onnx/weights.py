"""A model's stored tensors: inline, sparse, or in files beside it."""

import hashlib
from pathlib import Path

import numpy as np
import onnx

from gpuc.artifact.files import external_file
from gpuc.errors import ModelError
from gpuc.frontend.onnx.operands import dtype_of
from gpuc.ir.limits import allow_for, check_size, reserve
from gpuc.mistakes import explain_download


class Weights:
    def __init__(self, model: Path | None) -> None:
        self._model = model
        self._files: dict[str, bytes] = {}
        self._arrays: dict[int, tuple[onnx.TensorProto, np.ndarray]] = {}

    @property
    def external_files(self) -> tuple[tuple[str, str], ...]:
        """The path and SHA-256 of each file that was read."""
        return tuple((name, hashlib.sha256(data).hexdigest()) for name, data in sorted(self._files.items()))

    def dense(self, tensor: onnx.TensorProto) -> np.ndarray:
        """Every step of a loop, and every call of a function, shares one copy."""
        if id(tensor) not in self._arrays:
            self._arrays[id(tensor)] = tensor, self._decode(tensor)  # Holding on to it keeps the id its own.
        return self._arrays[id(tensor)][1]

    def _decode(self, tensor: onnx.TensorProto) -> np.ndarray:
        if min(tensor.dims, default=0) < 0:
            raise ModelError(f"its shape is {list(tensor.dims)}")
        check_size("it", tensor.dims)
        dtype = dtype_of(tensor.data_type)
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            return onnx.numpy_helper.to_array(tensor)
        data = self._external_bytes({entry.key: entry.value for entry in tensor.external_data})
        if dtype.isbuiltin == 1:
            return np.frombuffer(data, dtype, int(np.prod(tensor.dims))).reshape(tensor.dims)
        packed = onnx.TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=bytes(data))
        return onnx.numpy_helper.to_array(packed)

    def sparse(self, tensor: onnx.SparseTensorProto) -> np.ndarray:
        values, indices = self.dense(tensor.values), self.dense(tensor.indices)
        reserve(*tensor.dims)
        array = np.zeros(tensor.dims, values.dtype)
        array.flat[np.ravel_multi_index(tuple(indices.T), array.shape) if indices.ndim == 2 else indices] = values
        return array

    def _external_bytes(self, where: dict[str, str]) -> memoryview:
        location, offset = where.get("location", ""), int(where.get("offset", 0))
        if location not in self._files:
            self._files[location] = self._read(location)
            allow_for(len(self._files[location]))
        data = self._files[location]
        end = offset + int(where["length"]) if "length" in where else len(data)
        if not 0 <= offset <= end <= len(data):
            raise ModelError(f"its external data ends past the {len(data)} bytes of {location!r}. Download that again")
        return memoryview(data)[offset:end]

    def _read(self, location: str) -> bytes:
        if self._model is None:
            raise ModelError(f"its external data is in {location!r}. Give the model's path instead of its bytes")
        path = external_file(self._model, location)
        try:
            data = path.read_bytes()
        except OSError as error:
            raise ModelError(f"its external data file {location!r} cannot be read: {error.strerror}") from None
        # A pointer or a page may be long enough to pass for small weights.
        if mistake := explain_download(data):
            raise ModelError(f"its external data file {location!r} does not hold weights: {mistake}")
        return data
