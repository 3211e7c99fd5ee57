"""Extraction and training, against plain PyTorch."""

import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import peers
import torch
from common import VOLTAKIT, cold_cache, plain_outputs, plain_session, publish, race, run_command, seconds
from made_inputs import camera_photo
from PIL import Image

import voltakit
from voltakit.calibration.temperature import fit_temperature
from voltakit.data.load import load_dataset
from voltakit.features.extraction import extract
from voltakit.methods import ensemble
from voltakit.methods.registry import METHODS
from voltakit.methods.softmax import Softmax
from voltakit.model import network
from voltakit.model.backbones import load_backbone
from voltakit.run.folder import Run
from voltakit.run.planning import make_plan, open_sources
from voltakit.runtime.threads import usable_cores
from voltakit.training.classifiers import load_classifier
from voltakit.training.extraction import fastest_engine
from voltakit.training.heads import EMBEDDING_RECIPES, make_trainers, train_heads
from voltakit.training.loop import Minibatch, Trainer

CPU = torch.device("cpu")
LARGE_PHOTOS, FILES = 200, 20_000


def race_extraction(folder: Path, rounds: int) -> list[str]:
    backbone, resnet = load_backbone("paper"), peers.resnet18()

    def ours() -> None:
        with cold_cache():
            extract(load_dataset(folder).inputs, fastest_engine(backbone, CPU))

    loaders = {f"{n} workers": partial(peers.extract, resnet, folder, n) for n in range(min(usable_cores(), 8) + 1)}
    times, count = race({"ours": ours} | loaders, rounds), len(load_dataset(folder))
    best = min(loaders, key=times.__getitem__)
    return [
        f"{count / times['ours']:.0f}",
        f"{count / times[best]:.0f} ({best})",
        f"{times[best] / times['ours']:.2f}×",
    ]


def extraction(data: Path, work: Path) -> None:
    paths = sorted((data / "flowers" / "test").rglob("*.jpg"))
    for path in paths[:: len(paths) // LARGE_PHOTOS]:
        (work / "large" / path.parent.name).mkdir(parents=True, exist_ok=True)
        camera_photo(path, (4000, 3000)).save(work / "large" / path.parent.name / path.name, quality=90)
    rows = [["`flowers`", *race_extraction(data / "flowers" / "train", 2)]]
    rows.append(["12-megapixel JPEGs", *race_extraction(work / "large", 2)])
    publish("performance.md", "extraction", ["Images a second, cold", "voltakit", "DataLoader", "Gain"], rows)

    run = voltakit.train(data / "flowers", backbone="paper", out=work / "run").run
    trained, full = load_classifier(Run.open(run)), plain_outputs(voltakit.export(run).path, work / "large")[0]
    scaled = extract(load_dataset(work / "large").inputs, fastest_engine(trained.backbone, CPU)).features
    same = (trained.heads[0].read(scaled).logits.argmax(1) == full.label).sum()
    with cold_cache():
        _, peak = run_command(*VOLTAKIT, "train", work / "large", "--out", work / "large-run")
    header = ["12-megapixel JPEGs", "Same label as the file gives at full size", "Peak memory of `train`"]
    publish("performance.md", "large-photos", header, [[len(full), same, f"{peak:.2f} GB"]])


def warm(data: Path, work: Path) -> None:
    rows = []
    for backbone in ("paper", "balanced"):
        sources = [data / "cifar10-train.npz", "--test", data / "cifar10-test.npz", "--backbone", backbone]
        make_plan(open_sources(sources[0], sources[2], None, None), fastest_engine(load_backbone(backbone), CPU), 0)
        taken, peak = run_command(*VOLTAKIT, "train", *sources, cwd=work)
        rows.append([f"`{backbone}`", f"{taken:.1f}", f"{peak:.2f}"])
    publish("performance.md", "warm", ["`train` on CIFAR-10, warm cache", "Seconds", "Peak GB"], rows)


def cold(data: Path, work: Path) -> None:
    for part, count in (("train", FILES), ("test", 2000)):
        stored = np.load(data / f"cifar10-{part}.npz")
        for number, (pixels, label) in enumerate(zip(stored["images"][:count], stored["labels"], strict=False)):
            (work / part / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(work / part / str(label) / f"{number}.png")
    peer_time, _ = run_command(peers.__file__, "train", work / "train", work / "peer.onnx")
    session, test = plain_session(work / "peer.onnx", 1), load_dataset(work / "test")
    pictures = (peers.imagenet_transform()(Image.fromarray(test.inputs.read(n)))[None] for n in range(len(test)))
    labels = [session.run(None, {session.get_inputs()[0].name: x.numpy()})[0].argmax() for x in pictures]
    rows = [["plain PyTorch, ResNet-18", f"{peer_time:.0f}", "1×", np.mean(labels == test.labels.astype(int))]]
    for backbone in ("paper", "fast"):
        with cold_cache():
            taken = run_command(*VOLTAKIT, "train", work / "train", "--backbone", backbone, cwd=work)[0]
            taken += run_command(*VOLTAKIT, "export", "--out", work / "ours.onnx", cwd=work)[0]
        outputs, names = plain_outputs(work / "ours.onnx", work / "test")
        accuracy = np.mean(outputs.label == names.astype(int))
        rows.append([f"voltakit `{backbone}`", f"{taken:.0f}", f"{peer_time / taken:.1f}×", accuracy])
        shutil.rmtree(work / "runs")
    publish("performance.md", "cold", [f"{FILES:,} files to one ONNX file", "Seconds", "Gain", "Accuracy"], rows)


@dataclass
class PlainTrainer(Trainer):
    """The same networks, noise and epochs, with a plain loop in the place of ours."""

    def optimise(self, module, loss, budget=1.0, members=1):
        inputs, labels = self.encoded(self.rows).inputs, self.labels[self.rows]

        def noised(x, y, progress):
            return loss(Minibatch(x + self.recipe.noise * torch.randn_like(x), y, progress))

        peers.plain_loop(module, noised, inputs, labels, round(budget * self.recipe.epochs))


def methods(data: Path, work: Path) -> None:
    """One seed: each further one repeats the same work on both sides."""
    sources = open_sources(data / "cifar10-train.npz", data / "cifar10-test.npz", None, None)
    plan = make_plan(sources, fastest_engine(load_backbone("paper"), CPU), seed=0)
    (shared,) = make_trainers(plan, EMBEDDING_RECIPES[0], 0, CPU)

    def plain_ensemble(self, trainer):
        seeds = (PlainTrainer(**vars(trainer) | {"seed": seed, "networks": {}}) for seed in range(ensemble.MEMBERS))
        self.members = ensemble.Stack([each.trained(Softmax) for each in seeds])

    def measure(trainer_for) -> list[float]:
        total, nlls = 0.0, []
        for method in METHODS.values():
            trainer = trainer_for()
            total += seconds(partial(trainer.trained, method.build))
            held_out = plan.evidence([train_heads(method.build, [trainer], joined=False)[0].read])
            logits = held_out.readout.logits / fit_temperature(held_out.readout.logits, held_out.labels).temperature
            nlls.append(float(torch.nn.functional.cross_entropy(*map(torch.from_numpy, (logits, held_out.labels)))))
        return [total, float(np.mean(nlls))]

    ours = measure(lambda: shared)
    with patch.object(network, "has_fast_bfloat16", bool), patch.object(ensemble.Ensemble, "fit", plain_ensemble):
        plain = measure(lambda: PlainTrainer(**vars(shared) | {"networks": {}}))
    rows = [["plain loops", f"{plain[0]:.0f}", "1×", plain[1]]]
    rows.append(["`compare`", f"{ours[0]:.0f}", f"{plain[0] / ours[0]:.1f}×", ours[1]])
    publish(
        "performance.md", "methods", ["Training 13 methods, one seed", "Seconds", "Gain", "Mean held-out NLL"], rows
    )
