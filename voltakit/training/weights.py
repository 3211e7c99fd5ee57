"""A trained model's modules: writing them into a run folder, and reading them back."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from safetensors import torch as safetensors

from voltakit.methods.registry import find_method
from voltakit.model.backbones import Backbone, BackboneSpec, restore_backbone
from voltakit.model.network import Shape
from voltakit.run.folder import Run, reading_run
from voltakit.training.heads import Heads

HEADS_FILE, BACKBONE_FILE = "heads.safetensors", "backbone.safetensors"


@dataclass(frozen=True)
class Trained:
    backbone: Backbone | None
    heads: Heads

    def save(self, folder: Path) -> None:
        (folder / HEADS_FILE).write_bytes(safetensors.save(self.heads.state()))
        if self.backbone is not None:  # with the weights inside, a run outlives their download
            state = {name: value.contiguous() for name, value in self.backbone.network.state_dict().items()}
            (folder / BACKBONE_FILE).write_bytes(safetensors.save(state))

    @classmethod
    def load(cls, run: Run) -> Self:
        record = run.record
        with reading_run(run.folder):
            shapes = [Shape(**shape) for shape in record.shapes]
            state = safetensors.load_file(run.folder / HEADS_FILE)
            heads = Heads.restore(find_method(record.method).build, shapes, record.columns is not None, state)
            if record.backbone is None:
                return cls(None, heads)
            weights = safetensors.load_file(run.folder / BACKBONE_FILE)
            return cls(restore_backbone(BackboneSpec(**record.backbone), weights), heads)
