"""An ONNX file as its three graphs, backbone, head and decision, each run by ONNX Runtime and none needing torch."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from voltakit.arrays import Floats
from voltakit.calibration.evidence import Read, Readout
from voltakit.calibration.fitting import Constants
from voltakit.calibration.policy import Policy
from voltakit.errors import VoltakitError
from voltakit.features.engines import Engine, graph_engine
from voltakit.runtime.contract import CONTRACT, CONTRACTS
from voltakit.runtime.metadata import Description, Metadata
from voltakit.runtime.outputs import Outputs
from voltakit.runtime.providers import open_session, run_named
from voltakit.targets.onnx.fixed_size import fix_batch
from voltakit.targets.onnx.rewrite import chain, save_finished, set_constants
from voltakit.targets.onnx.walk import cut, floats
from voltakit.targets.target import Lowered

DECIDED = (*CONTRACT.outputs, "set_scores")


def lowered_parts(engine: Engine | None, head: bytes, decision: bytes, whole: Callable[[], onnx.ModelProto]) -> Lowered:
    reader, decider = open_session(head), open_session(decision)

    def decide(readout: Readout, constants: Constants) -> tuple[Outputs, Floats]:
        named = run_named(decider, DECIDED, vars(readout) | vars(constants))
        return Outputs.of(named), named["set_scores"]

    def write(constants: Constants, metadata: Metadata, path: Path) -> None:
        set_constants(model := whole(), vars(constants))
        save_finished(fix_batch(model, metadata.fixed_shape[0]) if metadata.fixed_shape else model, metadata, path)

    return Lowered(
        engine, lambda rows: Readout(**run_named(reader, CONTRACT.readout, {"features": rows})), decide, write
    )


@dataclass
class ExportedFile:
    """A file that voltakit wrote, cut at its named tensors so that it can get new constants."""

    graph: onnx.ModelProto
    description: Description
    fold_heads: list[Read] = field(default_factory=list)

    def add_acceptance(self, policy: Policy) -> None:
        """Put today's decision in the place of an older file's. This alone needs torch, in which it is defined."""
        from voltakit.targets.onnx.lowering import decision_graph

        graph = self.graph.graph
        self._check_named([*CONTRACT.readout, *CONTRACTS[1].outputs])
        sizes = {each.name: each.dims[0] for each in graph.initializer if each.name in CONTRACT.constants and each.dims}
        shapes = [(2, sizes[name]) for name in ("conformal_threshold", "temperature_centre", "score_centre")]
        example = Readout(*(np.ones(shape, np.float32) for shape in (*shapes, 2)))
        decision, kept = decision_graph(example, policy), [*CONTRACT.readout, "features", "embedding"]
        named = [each for each in graph.value_info if each.name in kept]
        front = onnx.load_from_string(self._part(graph.input, named))
        self.graph = chain({"kept": front, "decision": decision}, CONTRACT.outputs, keep_shapes=True)
        set_constants(self.graph, vars(Constants.neutral(example, policy)))

    def _check_named(self, names: Sequence[str]) -> None:
        if not {name for node in self.graph.graph.node for name in node.output}.issuperset(names):
            raise VoltakitError(
                "The file has lost its named tensors, as optimisers cause. Use it as voltakit wrote it."
            )

    @cached_property
    def lowered(self) -> Lowered:
        graph = self.graph.graph
        self._check_named([*CONTRACT.readout, *DECIDED])
        features, readout = floats(["features"]), floats(CONTRACT.readout)
        engine = None if self.description.columns else graph_engine(self._part(graph.input, features), cached=False)
        decision = self._part([*readout, *floats(CONTRACT.constants)], [*graph.output, *floats(["set_scores"])])
        return lowered_parts(engine, self._part(features, readout), decision, lambda: self.graph)

    def read(self, batches: Iterator[NDArray[Any]]) -> Readout:
        return self.lowered.read_inputs(batches)

    def _part(self, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[onnx.ValueInfoProto]) -> bytes:
        part = onnx.ModelProto()
        part.CopyFrom(self.graph)
        cut(part.graph, inputs, outputs)
        part.ClearField("metadata_props")
        return bytes(part.SerializeToString())
