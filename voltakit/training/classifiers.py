"""A Classifier from trained parts, and its weights in a run folder."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors import torch as safetensors
from torch import Tensor, nn

from voltakit.methods.registry import find_method
from voltakit.model.backbones import Backbone, restore_backbone
from voltakit.model.classifier import Classifier
from voltakit.model.distance import ClassDistance
from voltakit.model.encodings import EmbeddingEncoding, TableEncoding
from voltakit.model.head import Head, TrainedHead
from voltakit.model.likeness import ClassDirections, ExampleLikeness
from voltakit.run.folder import Run, reading_run
from voltakit.run.plan import Plan
from voltakit.run.seen import fingerprints_of_run
from voltakit.runtime.metadata import ColumnLimits, Description

HEADS_FILE, BACKBONE_FILE = "heads.safetensors", "backbone.safetensors"


def assemble(backbone: Backbone | None, heads: Sequence[Head], plan: Plan, method: str = "") -> Classifier:
    description = Description(classes=plan.classes, method=method, columns=plan.columns)
    if backbone is None or (spec := backbone.spec) is None:
        return Classifier(nn.Identity(), heads, replace(description, column_limits=_column_limits(heads[0])))
    about = replace(
        description, backbone={"name": spec.name, "licence": spec.licence}, preprocessing=spec.input.facts()
    )
    return Classifier(backbone, heads, about)


def _column_limits(head: Head) -> list[ColumnLimits] | None:
    encoding = head.encoding
    # A run of format 1 has no costs, and ranges that are not rounded.
    return encoding.limits() if isinstance(encoding, TableEncoding) and encoding.gap_costs.any() else None


def save_weights(backbone: Backbone | None, heads: Sequence[Head], folder: Path) -> None:
    """With the backbone's weights inside, a run outlives their download."""
    modules = {HEADS_FILE: nn.ModuleList(heads)} | ({BACKBONE_FILE: backbone.network} if backbone else {})
    for name, module in modules.items():
        (folder / name).write_bytes(
            safetensors.save({key: each.contiguous() for key, each in module.state_dict().items()})
        )


def load_classifier(run: Run) -> Classifier:
    record, heads = run.record, []

    def under(prefix: str) -> dict[str, Tensor]:
        return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}

    with reading_run(run.folder):
        state = safetensors.load_file(run.folder / HEADS_FILE)
        for index, shape in enumerate(record.shapes):
            network = find_method(record.method).build(shape)
            network.load_state_dict(under(f"{index}.network."))
            stored = under(f"{index}.encoding.")
            if record.columns:  # format 1 put no cost on gaps
                stored.setdefault("gap_costs", torch.zeros(len(record.columns), 2))
            encoding = (TableEncoding if record.columns else EmbeddingEncoding)(**stored)
            parts = {"distance": ClassDistance, "directions": ClassDirections, "likeness": ExampleLikeness}
            scores: dict[str, Any] = {
                name: kind(**own) if (own := under(f"{index}.{name}.")) else None for name, kind in parts.items()
            }
            heads.append(TrainedHead(encoding, network, **scores).requires_grad_(False))
        spec, weights = record.backbone, run.folder / BACKBONE_FILE
        backbone = None if spec is None else restore_backbone(spec, safetensors.load_file(weights))
    classifier = assemble(backbone, heads, run.plan, record.method)
    origin = replace(
        classifier.description, run_id=record.id, label_column=record.label_column, fitted_on=fingerprints_of_run(run)
    )
    return replace(classifier, description=origin)
