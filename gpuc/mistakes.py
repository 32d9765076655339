"""Recognises, by their content, the files that people give by mistake for a model, an artifact or an input."""

import re

_SNIFFED = 1 << 16
_TO_ONNX = "Export the model to ONNX"
_TO_TFLITE = "Convert the model with tf.lite.TFLiteConverter"

# Each pattern is matched against the start of a file, followed by its end, where a zip archive lists its members.
_DOWNLOADS = {
    rb"(\xef\xbb\xbf)?version https://(git-lfs|hawser)\.": (
        "this is a Git LFS pointer, and not the file that it stands for. Fetch that with `git lfs pull`"
    ),
    rb"(?i:(\xef\xbb\xbf)?\s*<(!doctype html|html[ >]|head[ >]|body[ >]|!-- |\?xml ))": (
        "this is an HTML or XML page, as a server sends for an error or a login. Download the raw file again"
    ),
}
_FORMATS = {
    rb"\Z": "the file is empty. Download or export it again",
    rb"\0{0,4}PK\x03\x04.*data\.pkl|\x80[\x02-\x05](\x95.{8})?\x8a\x0al\xfc\x9c": (
        f"this is a PyTorch file (.pt or .pth). {_TO_ONNX} with torch.onnx.export"
    ),
    rb"PK\x03\x04.*model\.weights\.h5|\x89HDF": f"this is a Keras or HDF5 file (.keras or .h5). {_TO_TFLITE}",
    rb"\0{0,4}PK\x03\x04.*\.tflite": (
        "this is a MediaPipe .task bundle, or another zip archive of models. Unzip it, and use a .tflite file inside"
    ),
    rb"\x93NUMPY|PK\x03\x04.*\.npy": "this is a NumPy file (.npy or .npz). Give it to `gpuc run` with -i",
    rb"PK\x03\x04|\x1f\x8b\x08|.{257}ustar": "this is a zip, gzip or tar archive. Unpack it, and use the model inside",
    rb"\x08\x01\x12": f"this is a TensorFlow SavedModel's .pb file. {_TO_TFLITE}.from_saved_model",
    rb"\n.{1,5}\n.{1,200}\x12(\x0bPlaceholder|\x05Const)": (
        "this is a TensorFlow frozen graph (.pb). Convert it with tf2onnx, or with tf.compat.v1.lite.TFLiteConverter"
    ),
    rb'.{4}\0\0\0\0\{"|GGUF': f"this is a .safetensors or .gguf file, which holds weights but no graph. {_TO_ONNX}",
    rb".{4}ORTM": "this is in ONNX Runtime's own format (.ort). Use the .onnx file that it was made from",
    rb"\x89PNG|\xff\xd8\xff": "this is an image. Give it to `gpuc run` with -i",
    rb'\s*\{\s*"': "this is JSON, as a server may send for an error. Download the raw file again",
}


def explain_mistake(data: bytes | bytearray | memoryview) -> str | None:
    """What a file that is no model or artifact is instead, and what to do about it."""
    return _match(data, _DOWNLOADS | _FORMATS)


def explain_download(data: bytes | bytearray | memoryview) -> str | None:
    """What came in place of a file of any kind, and what to do about it."""
    return _match(data, _DOWNLOADS)


def _match(data: bytes | bytearray | memoryview, mistakes: dict[bytes, str]) -> str | None:
    ends = bytes(data[:_SNIFFED]) + bytes(data[max(_SNIFFED, len(data) - _SNIFFED) :])
    return next((words for pattern, words in mistakes.items() if re.match(pattern, ends, re.DOTALL)), None)
