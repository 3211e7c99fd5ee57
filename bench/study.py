"""The paper's study: all methods, ablations and auxiliary losses. Writes docs/study.md's tables and its figures."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import study_figures
import torch
from common import CIFAR_OOD, publish, run_parts, seconds
from torch import nn
from torch.nn import functional

import voltakit
from voltakit.data.splits import Role
from voltakit.evaluation.results import SIGNIFICANCE, by_severity
from voltakit.methods.registry import Method
from voltakit.methods.softmax import Softmax
from voltakit.methods.volta import Volta
from voltakit.model.backbones import load_backbone
from voltakit.model.network import Network
from voltakit.run.planning import make_plan, open_sources
from voltakit.training.extraction import fastest_engine

SHIFT_ROWS = 100
AUXILIARY_WEIGHT = 0.1


class WithAuxiliaryLoss(Network):
    """VOLTA from the same first weights, with one more term in its loss."""

    def __init__(self, shape, kind: str) -> None:
        super().__init__()
        self.volta, self.kind = Volta(shape), kind
        with torch.random.fork_rng([]):  # so that the batches and the noise are VOLTA's too
            self.decoder = nn.Sequential(nn.Linear(shape.embedding, 256), nn.GELU(), nn.Linear(256, shape.inputs))

    def forward(self, inputs):
        return self.volta(inputs)

    def auxiliary(self, z, batch):
        if self.kind == "reconstruction":
            return 10 * functional.mse_loss(self.decoder(z), batch.inputs)
        others = 1 - torch.eye(len(z), device=z.device)
        if self.kind == "contrastive":
            positives = (batch.labels[:, None] == batch.labels) * others
            log_shares = (z @ z.T / 0.1 - 1e4 * (1 - others)).log_softmax(1)
            return -((log_shares * positives).sum(1) / positives.sum(1).clamp_min(1)).mean()
        correlations = torch.corrcoef(z.T)
        return (correlations.square().sum() - len(correlations)) / len(correlations)

    def fit(self, trainer) -> None:
        def loss(batch):
            output = self.volta(batch.inputs)
            extra = self.auxiliary(functional.normalize(output.embedding), batch)
            return functional.cross_entropy(output.logits, batch.labels) + AUXILIARY_WEIGHT * extra

        trainer.optimise(self, loss)


def fixed_temperature(shape, temperature: float) -> Volta:
    volta = Volta(shape)
    volta.log_temperature.requires_grad_(False).fill_(np.log(temperature))
    return volta


def deeper(shape, hidden) -> Volta:
    return Volta(replace(shape, hidden=hidden))


def cell(method, figure: str) -> str:
    differs = figure in method.tests and method.tests[figure].p < SIGNIFICANCE
    return f"{method.mean(figure):.3f} ± {method.deviation(figure):.3f}{' †' * differs}"


def table(name: str, methods, columns: dict[str, str]) -> None:
    rows = [[method.name, *(cell(method, figure) for figure in columns)] for method in methods]
    publish("study.md", name, ["Method", *columns.values()], rows)


def shift_table(name: str, comparison, title: str) -> None:
    rows = [
        [
            method.name,
            *(
                f"{point['accuracy']:.2f} / {point['ece']:.2f} / {point['coverage']:.2f} / {point['false_unknown']:.2f}"
                for point in by_severity(method.shift).values()
            ),
        ]
        for method in comparison.methods
    ]
    publish("study.md", name, [title, *"12345"], rows)


CALIBRATION = {"accuracy": "Accuracy", "nll": "NLL", "ece_raw": "ECE raw", "ece_scaled": "ECE, one temperature"}


def on_cifar(data: Path, **options):
    return voltakit.compare(data / "cifar10-train.npz", test=data / "cifar10-test.npz", backbone="paper", **options)


def methods(data: Path, work: Path) -> None:
    ood, done = [data / f"{name}.npz" for name in CIFAR_OOD], []
    on_cifar(data, ood=ood, methods="volta", seeds=1, timing=False)  # warms the cache
    taken = seconds(lambda: done.append(on_cifar(data, ood=ood)))
    comparison = done[0]
    table("calibration", comparison.methods, CALIBRATION | {"ece": "ECE as shipped"})
    areas = {f"auroc:{name}": f"AUROC {name.split('-')[0].removesuffix('.npz')}" for name in comparison.ood}
    table("detection", comparison.methods, areas | {"coverage": "Coverage", "set_size": "Set size"})
    publish("study.md", "recommendation", ["`compare` recommends"], [[comparison.recommendation.text]])
    header = ["`compare` on CIFAR-10, warm cache", "Seconds"]
    publish("performance.md", "compare", header, [["all methods, 3 seeds, with exports", f"{taken:.0f}"]])
    study_figures.draw_all(comparison)


def corruptions(data: Path, work: Path) -> None:
    comparison = on_cifar(data, shift="generated", shift_rows=SHIFT_ROWS, seeds=1, timing=False)
    shift_table("corruptions", comparison, "Generated corruptions, severity")


def ablations(data: Path, work: Path) -> None:
    builds = {
        "plain VOLTA": Volta,
        "τ fixed at 0.1": partial(fixed_temperature, temperature=0.1),
        "τ fixed at 1": partial(fixed_temperature, temperature=1.0),
        "no hidden layer": partial(deeper, hidden=()),
        "2 hidden layers": partial(deeper, hidden=(512, 256)),
        "4 hidden layers": partial(deeper, hidden=(512, 256, 256, 256)),
        "linear layer for prototypes": Softmax,
    } | {
        f"with {kind}": partial(WithAuxiliaryLoss, kind=kind)
        for kind in ("reconstruction", "contrastive", "redundancy")
    }
    variants = {name: Method(build) for name, build in builds.items()}
    # Under the reference's name, so that each test is against the model that only the ablation differs from.
    variants["volta"] = variants.pop("plain VOLTA")
    comparison = on_cifar(data, ood=data / "cifar100-test.npz", methods=variants, timing=False)
    table("ablations", comparison.methods, CALIBRATION | {f"auroc:{comparison.ood[0]}": "AUROC CIFAR-100"})


def tiny_imagenet(data: Path, work: Path) -> None:
    engine = fastest_engine(load_backbone("paper"), torch.device("cpu"))
    plan = make_plan(open_sources(data / "tiny-imagenet-200", None, None, None), engine, seed=0)
    for part in ("train", "test"):
        rows = (plan.split.roles == Role.TEST) == (part == "test")
        np.savez(work / f"{part}.npz", features=plan.features[rows], labels=plan.labels[rows])
    comparison = voltakit.compare(
        work / "train.npz", test=work / "test.npz", shift="generated", shift_rows=500, timing=False
    )
    table("tiny-imagenet", comparison.methods, CALIBRATION | {"ece": "ECE as shipped"})
    shift_table("feature-shift", comparison, "Feature shifts, severity")


if __name__ == "__main__":
    run_parts(__doc__, {part.__name__: part for part in (methods, corruptions, ablations, tiny_imagenet)})
