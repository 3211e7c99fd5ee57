"""Running an exported file on arrays, images and tables."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from voltakit.arguments import user_path
from voltakit.arrays import Ints, Pixels
from voltakit.data.dataset import Inputs, Rows, check_kind
from voltakit.data.in_memory import as_array
from voltakit.errors import VoltakitError
from voltakit.progress import progress_bar
from voltakit.runtime.batches import Batch, map_images, map_in_order, report_unreadable
from voltakit.runtime.binding import Binding
from voltakit.runtime.metadata import ONNX_KEY, Metadata
from voltakit.runtime.outputs import Outputs
from voltakit.runtime.providers import open_session, run_named
from voltakit.runtime.threads import usable_cores

TABLE_BATCH = 1024


class Model(ABC):
    """An exported file of either format, loaded on one provider."""

    metadata: Metadata
    provider: str
    threads: int

    @abstractmethod
    def _run(self, batch: NDArray[Any]) -> Outputs: ...

    def __call__(self, batch: Any) -> Outputs:
        """Answer uint8 RGB images, [N, H, W, 3], or for a table model numbers, [N, D], or a table with its columns."""
        columns = self.metadata.columns
        if not isinstance(batch, np.ndarray):
            if columns is None or isinstance(batch, list | tuple):
                return self(as_array(batch, "inputs"))
            from voltakit.data.load import load_dataset

            return self.answer_all(load_dataset(batch, columns=columns, labelled=False).inputs, "Answering")[1]
        if fixed := self.metadata.fixed_shape:
            wanted, fits = (
                f"uint8 [N, {fixed[1]}, {fixed[2]}, 3]",
                batch.dtype == np.uint8 and list(batch.shape[1:]) == fixed[1:],
            )
        elif columns is None:
            wanted = "uint8 [N, H, W, 3]"
            fits = batch.dtype == np.uint8 and batch.ndim == 4 and batch.shape[3] == 3
        else:
            wanted = f"numbers [N, {len(columns)}]"
            fits = batch.dtype.kind in "fiub" and batch.shape[1:] == (len(columns),)
        if not fits or not batch.size:
            raise VoltakitError(f"The model takes {wanted}, and got {batch.dtype} {list(batch.shape)}.")
        if fixed and len(batch) != fixed[0]:  # in whole batches, the last one filled up with repeats
            starts = range(0, len(batch), fixed[0])
            parts = [self._run(batch.take(range(start, start + fixed[0]), 0, mode="clip")) for start in starts]
            return Outputs.join(parts).take(slice(len(batch)))
        return self._run(np.ascontiguousarray(batch, np.uint8 if columns is None else np.float32))

    def stream(self, inputs: Inputs) -> Iterator[Batch[Outputs]]:
        """Answer any number of inputs, in order and in bounded memory."""
        check_kind(inputs, self.metadata.columns)
        inputs = self.metadata.framed(inputs)
        # One-thread sessions share the cores among workers; wider ones need only one more to decode.
        on_cpu = self.provider == "cpu"
        workers = max(2, usable_cores() // self.threads) if on_cpu else usable_cores()
        if isinstance(inputs, Rows):
            table = inputs.values

            def answer_rows(start: int) -> Batch[Outputs]:
                values = table[start : start + TABLE_BATCH]
                return Batch(np.arange(start, start + len(values)), self(values), {})

            yield from map_in_order(answer_rows, range(0, len(inputs), TABLE_BATCH), workers)
            return

        batch_size = max([4 if on_cpu else 32, *(self.metadata.fixed_shape or [])[:1]])

        def answer(stacks: Iterator[Pixels]) -> Outputs:
            return Outputs.join([self(stack) for stack in stacks])

        yield from map_images(inputs, answer, batch_size=batch_size, workers=workers)

    def answer_all(self, inputs: Inputs, title: str) -> tuple[Ints, Outputs]:
        """Which inputs were readable, and their outputs."""
        batches = []
        with progress_bar(title, len(inputs)) as advance:
            for batch in self.stream(inputs):
                batches.append(batch)
                advance(len(batch.indices) + len(batch.errors))
        report_unreadable([error for batch in batches for error in batch.errors.values()], len(inputs))
        outputs = Outputs.join([batch.result for batch in batches if batch.result is not None])
        return np.concatenate([batch.indices for batch in batches]), outputs


@final
class Predictor(Model):
    """An exported ONNX file, run by ONNX Runtime. It needs no torch."""

    def __init__(
        self, path: str | Path, provider: str = "cpu", threads: int | None = None, cuda_graph: bool = True
    ) -> None:
        """On CUDA a fixed-size file is replayed as a CUDA graph, unless `cuda_graph` is off."""
        if not (path := user_path(path)).is_file():
            raise VoltakitError(f"The model file {path} does not exist.")
        self.provider, self.threads = provider.lower(), threads or usable_cores()
        self.session = open_session(path, provider, self.threads)
        stored = self.session.get_modelmeta().custom_metadata_map.get(ONNX_KEY)
        self.metadata = Metadata.from_json(stored, path)
        self._outputs = [output.name for output in self.session.get_outputs()]
        self.cuda_graph, self._one_at_a_time = False, Lock()
        self._binding: Binding | None = None
        if self.provider == "cuda" and self.metadata.fixed_shape and cuda_graph:
            with suppress(VoltakitError):  # refused where a node is left on the CPU; the plain session then serves
                self.session = open_session(path, provider, self.threads, {"enable_cuda_graph": "1"})
                self.cuda_graph = True

    def bound(self, example: NDArray[Any]) -> Binding:
        """The session on buffers of this shape on its own device. Not for several threads at once."""
        if self._binding is None or self._binding.shape != example.shape:
            device = "cuda" if self.provider == "cuda" else "cpu"
            self._binding = Binding(self.session, example, len(self.metadata.classes), device)
        return self._binding

    def _run(self, batch: NDArray[Any]) -> Outputs:
        if self.cuda_graph:
            with self._one_at_a_time:
                return self.bound(batch)(batch)
        return Outputs.of(run_named(self.session, self._outputs, {self.metadata.input_name: batch}))
