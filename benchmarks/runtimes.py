"""The runtimes under test. Making one opens its device, and its `load` gives a function that does one inference."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, Protocol

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import gpuc
from benchmarks.cases import TOKENS, Job
from benchmarks.gl_delegate import GlDelegate

THREADS = min(4, os.cpu_count() or 1)

Run = Callable[[], list[np.ndarray]]


class Engine(Protocol):
    description: str

    def load(self, job: Job) -> AbstractContextManager[Run]: ...


class Gpuc:
    def __init__(self, half: bool, target: str, tune: bool = False) -> None:
        self._options = {"precision": "fp16" if half else "fp32", "target": target, "tune": tune}
        self._model: gpuc.CompiledModel | None = None
        self.description = ""

    def load(self, job: Job) -> AbstractContextManager[Run]:
        dynamic = job.case.dynamic_batch
        shapes = None if dynamic else {name: array.shape for name, array in job.feeds.items()}
        self._model = gpuc.compile(job.path, shapes=shapes, dynamic_batch=dynamic, **self._options)
        return self._open(self._model, job)

    def save(self, artifact: Path) -> None:
        """Writes what `load` compiled last."""
        self._model.save(artifact)

    def load_saved(self, job: Job, artifact: Path) -> AbstractContextManager[Run]:
        return self._open(gpuc.load(artifact), job)

    @contextmanager
    def _open(self, model: "gpuc.CompiledModel", job: Job) -> Iterator[Run]:
        with gpuc.Session(model) as session:
            self.description = f"{session.device.renderer}, {session.device.version}"
            yield lambda: list(session.run(job.feeds).values())


class LitertCpu:
    description = f"XNNPACK on {THREADS} threads"

    @contextmanager
    def load(self, job: Job) -> Iterator[Run]:
        interpreter = Interpreter(str(job.path), num_threads=THREADS)
        interpreter.allocate_tensors()
        source, [image] = interpreter.get_input_details()[0]["index"], job.feeds.values()
        results = [detail["index"] for detail in interpreter.get_output_details()]

        def run() -> list[np.ndarray]:
            interpreter.set_tensor(source, image)
            interpreter.invoke()
            return [interpreter.get_tensor(index) for index in results]

        yield run


class LitertWebGpu:
    description = "LiteRT's WebGPU accelerator"

    def __init__(self, half: bool) -> None:
        from ai_edge_litert.environment import Environment
        from ai_edge_litert.options import GpuOptions, HardwareAccelerator, Options

        self._environment = Environment.create()
        self._options = Options(HardwareAccelerator.GPU, gpu_options=GpuOptions(enforce_f32=not half))

    @contextmanager
    def load(self, job: Job) -> Iterator[Run]:
        from ai_edge_litert.compiled_model import CompiledModel

        model = CompiledModel.from_file(str(job.path), environment=self._environment, options=self._options)
        if not model.is_fully_accelerated():
            raise RuntimeError("part of the model would run on the CPU")
        inputs, outputs, [image] = model.create_input_buffers(0), model.create_output_buffers(0), job.feeds.values()
        reads = [partial(buffer.read, y.size, np.float32) for buffer, y in zip(outputs, job.expected, strict=True)]

        def run() -> list[np.ndarray]:
            inputs[0].write(image)
            model.run_by_index(0, inputs, outputs)
            return [read() for read in reads]

        yield run


class OnnxRuntime:
    def __init__(self, webgpu: bool) -> None:
        import onnxruntime

        self._options = onnxruntime.SessionOptions()
        self._options.intra_op_num_threads = THREADS
        # Like gpuc, it is told the shapes, so that it can fold the arithmetic on them.
        self._options.add_free_dimension_override_by_name("batch_size", 1)
        self._options.add_free_dimension_override_by_name("sequence_length", TOKENS)
        self._provider, where = "CPUExecutionProvider", f"on {THREADS} threads"
        if webgpu:
            import onnxruntime_ep_webgpu as plugin

            self._provider, where = plugin.get_ep_name(), "with the WebGPU plugin"
            onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())
            devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == self._provider]
            self._options.add_provider_for_devices(devices[:1], {"validationMode": "disabled"})
        self._open = partial(onnxruntime.InferenceSession, providers=None if webgpu else [self._provider])
        self.description = f"ONNX Runtime {onnxruntime.__version__} {where}"

    @contextmanager
    def load(self, job: Job) -> Iterator[Run]:
        session = self._open(str(job.path), self._options, enable_fallback=False)
        if session.get_providers()[0] != self._provider:
            raise RuntimeError(f"{self._provider} did not take the model")
        yield partial(session.run, None, job.feeds)


class PyTorch:
    """Runs torchvision's build of the architecture. The weights differ, so its answers are not compared."""

    def __init__(self) -> None:
        import torch

        torch.set_grad_enabled(False)
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
        self.description = f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}"

    @contextmanager
    def load(self, job: Job) -> Iterator[Run]:
        import torch
        import torchvision
        from torch.fx.experimental.optimization import fuse

        model = fuse(torchvision.models.get_model(job.case.torchvision).eval()).cuda()
        [images] = job.feeds.values()
        array = np.ascontiguousarray(images.transpose(0, 3, 1, 2))
        staged_input = torch.from_numpy(array).pin_memory()
        x = staged_input.cuda()
        for _ in range(3):  # cuDNN cannot try out its algorithms during a capture.
            staged_output = model(x).cpu().pin_memory()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            y = model(x)
        stream = torch.cuda.current_stream()

        def run() -> list[np.ndarray]:
            staged_input.copy_(torch.from_numpy(array))
            x.copy_(staged_input, non_blocking=True)
            graph.replay()
            staged_output.copy_(y, non_blocking=True)
            stream.synchronize()
            return [staged_output.numpy().copy()]

        yield run


@dataclass(frozen=True)
class Runtime:
    kind: Literal["cpu", "portable", "cuda", "gpuc"]
    start: Callable[[bool], Engine]
    """Takes whether to use half precision."""
    packages: tuple[str, ...] = ()
    precisions: tuple[str, ...] = ("fp32", "fp16")
    """The comparisons that it takes part in. The CPU stays at fp32 in both."""

    def installed(self) -> bool:
        return all(map(find_spec, self.packages))


RUNTIMES = {
    "litert_cpu": Runtime("cpu", lambda _: LitertCpu()),
    "ort_cpu": Runtime("cpu", lambda _: OnnxRuntime(webgpu=False)),
    "tflite_gl": Runtime("portable", GlDelegate, ("mediapipe",)),
    "litert_webgpu": Runtime("portable", LitertWebGpu),
    "ort_webgpu": Runtime("portable", lambda _: OnnxRuntime(webgpu=True), ("onnxruntime_ep_webgpu",), ("fp32",)),
    "pytorch": Runtime("cuda", lambda _: PyTorch(), ("torch", "torchvision"), ("fp32",)),
    "gpuc_portable": Runtime("gpuc", partial(Gpuc, target="portable")),
    "gpuc_host": Runtime("gpuc", partial(Gpuc, target="host")),
    "gpuc_tuned": Runtime("gpuc", partial(Gpuc, target="host", tune=True)),
}
