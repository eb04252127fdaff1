"""Runs a bundle's networks in ONNX Runtime."""

import ctypes
import logging
import os
from collections.abc import Sequence
from itertools import batched
from typing import Literal

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from pacsai.errors import BundleError, DeviceError
from pacsai.inference.bundle import Bundle, NetworkFile
from pacsai.inference.preprocess import NetworkInput

log = logging.getLogger(__name__)

Device = Literal["cpu", "cuda"]
Outputs = dict[str, NDArray[np.float32]]

#: These networks are too small to keep more threads busy.
MOST_THREADS = 4
KNOWN_ANSWER_TOLERANCE = 0.1


class Session:
    """One graph, ready to run."""

    def __init__(self, graph: bytes, size: int, device: Device = "cpu", threads: int | None = None) -> None:
        options = ort.SessionOptions()
        options.log_severity_level = 3
        options.intra_op_num_threads = threads or min(os.process_cpu_count() or 1, MOST_THREADS)
        # Otherwise each network's threads spin on after its run, and starve the next stage.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # The default search benchmarks every convolution anew for each batch size.
        cuda = ("CUDAExecutionProvider", {"cudnn_conv_algo_search": "HEURISTIC"})
        providers = [cuda if device == "cuda" else "CPUExecutionProvider"]
        self._session = ort.InferenceSession(graph, options, providers, enable_fallback=False)
        if device == "cuda" and cuda[0] not in self._session.get_providers():
            # ONNX Runtime falls back to the CPU with only a log line.
            raise DeviceError("CUDA's libraries could not be loaded. Install them with the `gpu` extra.")
        self.size = size
        # A CPU gains nothing from a batch, which only pushes the activations out of its cache.
        self.batch_limit = 64 if device == "cuda" else 1
        self._names = [output.name for output in self._session.get_outputs()]

    def __call__(self, inputs: Sequence[NetworkInput]) -> list[Outputs]:
        """One set of outputs for each input."""
        results: list[Outputs] = []
        for batch in batched(inputs, self.batch_limit, strict=False):
            arrays = self._session.run(None, {"input": np.stack(batch)})
            results += [dict(zip(self._names, parts, strict=True)) for parts in zip(*arrays, strict=True)]
        return results

    def answer(self) -> list[float]:
        """Up to 16 values of the first output, for a pattern that needs no stored picture."""
        y, x = np.mgrid[-1 : 1 : self.size * 1j, -1 : 1 : self.size * 1j]
        lungs = ((np.abs(x) - 0.42) / 0.3) ** 2 + (y / 0.7) ** 2
        pattern = np.tanh(3 * (lungs - 1)) + 0.3 * np.sin(24 * (y - x * x)) + 0.4 * y
        values = self([pattern[None].astype(np.float32)])[0][self._names[0]].ravel()
        return [round(value, 4) for value in values[:: max(1, values.size // 17)][:16].tolist()]


def load(bundle: Bundle, network: NetworkFile, device: Device, threads: int | None = None) -> Session:
    """Loads a network and checks its known answer, since int8 arithmetic can differ between processors."""
    graph, expected = bundle.graph(network), network.known_answer.stored
    if device == "cuda":
        from pacsai.inference.cuda_graph import half_precision

        graph, expected = half_precision(graph), network.known_answer.derived
    session = Session(graph, network.size, device, threads)
    found = session.answer()
    allowed = KNOWN_ANSWER_TOLERANCE * max(1.0, *np.abs(expected))
    if len(found) != len(expected) or not np.allclose(found, expected, rtol=0, atol=allowed):
        raise BundleError(f"{network.file} gives a wrong known answer on this {device}, so it is not used.")
    return session


def choose_device(wanted: Literal["auto"] | Device, bundle: Bundle) -> Device:
    """Tries CUDA for real. Failing that is an error if it was demanded."""
    if wanted == "cpu":
        return "cpu"
    if not _gpu_present():
        if wanted == "cuda":
            raise DeviceError("CUDA was demanded, but no NVIDIA GPU with a working driver was found.")
        return "cpu"
    try:
        ort.preload_dlls()
        load(bundle, bundle.manifest.localiser, "cuda")
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        if wanted == "cuda":
            raise DeviceError(f"CUDA was demanded, but cannot be used: {error}") from None
        log.warning("There is a GPU, but the CPU is used: %s", error)
        return "cpu"
    return "cuda"


def _gpu_present() -> bool:
    try:
        return bool(ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False
