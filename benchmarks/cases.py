"""What is timed: each model's file, its inputs, and the CPU's answer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from benchmarks import networks
from fixtures.download import fetch
from gpuc.artifact import atomic_write
from tests.harness import run_reference
from tests.models.photos import pixels, scaled

TOKENS = 128
BATCH = 32


@dataclass(frozen=True)
class Case:
    file: str
    peers: tuple[str, ...]
    """The runtimes that run it besides gpuc."""
    make: Callable[[], bytes] | None = None
    """Builds the file, if it is not a published one."""
    batch: int = 1
    dynamic_batch: bool = False
    torchvision: str = ""
    """The same architecture's name there."""


@dataclass(frozen=True)
class Job:
    """A case, ready to run."""

    case: Case
    path: Path
    feeds: dict[str, np.ndarray]
    expected: list[np.ndarray]


def _seeded(architecture: networks.Architecture, peers: tuple[str, ...], batch: int = 1, dynamic: bool = False) -> Case:
    name, stored = architecture.__name__, 1 if dynamic else batch
    file = f"seeded_{name}_batch{stored}.tflite"
    return Case(file, peers, partial(networks.as_float, architecture, stored), batch, dynamic, name)


def _quantized_mobilenet() -> bytes:
    return networks.as_int8(networks.mobilenet_v2, scaled(_photos(4, 224, 224), low=0))


_TFLITE = "litert_cpu", "tflite_gl", "litert_webgpu"

SUITE = {
    "face_detection": Case("face_detection_short_range.tflite", _TFLITE),
    "face_landmark": Case("face_landmark.tflite", _TFLITE),
    "hand_landmark": Case("hand_landmark_full.tflite", _TFLITE),
    "palm_detection": Case("palm_detection_full.tflite", _TFLITE),
    "pose_landmark": Case("pose_landmark_full.tflite", _TFLITE),
    "selfie": Case("selfie_segmentation.tflite", _TFLITE),
    "mobilenet_v2": _seeded(networks.mobilenet_v2, (*_TFLITE, "pytorch")),
    "resnet50": _seeded(networks.resnet50, (*_TFLITE, "pytorch")),
}
"""The models that the means are taken over."""

CASES = SUITE | {
    "mobilenet_v2_int8": Case("seeded_mobilenet_v2_int8.tflite", ("litert_cpu",), _quantized_mobilenet),
    "minilm": Case("all-MiniLM-L6-v2.onnx", ("ort_cpu", "ort_webgpu")),
    "mobilenet_v2_batch32": _seeded(networks.mobilenet_v2, ("pytorch",), BATCH),
    "mobilenet_v2_dynamic32": _seeded(networks.mobilenet_v2, (), BATCH, dynamic=True),
    "resnet50_batch32": _seeded(networks.resnet50, ("pytorch",), BATCH),
    "resnet50_dynamic32": _seeded(networks.resnet50, (), BATCH, dynamic=True),
}


def prepare(case: Case, folder: Path) -> Job:
    path = folder / case.file
    if not path.exists() and case.make:
        folder.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            file.write(case.make())
    elif not path.exists():
        path = fetch(case.file)
    feeds = _sentence() if path.suffix == ".onnx" else _image(path, case.batch)
    return Job(case, path, feeds, list(run_reference(path.read_bytes(), feeds).values()))


def primers(folder: Path) -> list[Job]:
    """A tiny model in each format, to get imports and the driver's own start done before a clock starts."""
    tflite = Case("seeded_one_layer.tflite", _TFLITE, partial(networks.as_float, networks.one_layer))
    onnx = Case("colours.onnx", CASES["minilm"].peers)
    path = Path(__file__).parents[1] / "fixtures" / onnx.file
    return [prepare(tflite, folder), Job(onnx, path, {"image": np.zeros((1, 3, 8, 12), np.float32)}, [])]


def _image(model: Path, batch: int) -> dict[str, np.ndarray]:
    [detail] = Interpreter(str(model)).get_input_details()
    photos = _photos(batch, *detail["shape"][1:3])
    if detail["dtype"] == np.int8:
        return {detail["name"]: (photos.astype(int) + networks.PIXEL_ZERO).astype(np.int8)}
    return {detail["name"]: scaled(photos, low=0)}


def _photos(count: int, height: int, width: int) -> np.ndarray:
    """A portrait, because a segmenter's answer to noise is all zeros. Each further sample is shifted sideways."""
    skimage = find_spec("skimage")  # Where it is installed, its copy saves the download.
    path = Path(skimage.origin).parent / "data/astronaut.png" if skimage else fetch("astronaut.png")
    photo = pixels(path, height, width)
    return np.concatenate([np.roll(photo, n * width // count, axis=2) for n in range(count)])


def _sentence() -> dict[str, np.ndarray]:
    ids = np.random.default_rng(0).integers(2000, 30000, (1, TOKENS))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
