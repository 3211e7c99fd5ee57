"""Put real classifiers through `voltakit calibrate`, and time what the wrapping adds.

    python bench/calibrate_models.py DATA [--only quality|latency] [--work FOLDER]

DATA holds tiny-imagenet-200/, whose classes are 200 of ImageNet's. Needs `transformers`; the weights come from
Hugging Face. With --work the exported and wrapped models are kept, and a later run reuses them.
"""

import argparse
import logging
import sys
import tempfile
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import timm
import torch
import torchvision
from onnxruntime import quantization
from PIL import Image
from timm.data import ImageNetInfo

import voltakit
from voltakit.data.load import load_dataset
from voltakit.foreign.options import IMAGENET_MEAN, IMAGENET_STD
from voltakit.runtime.providers import open_session
from voltakit.targets.onnx.walk import cut, floats

SIDE, PHOTO = 224, (500, 375)
MOST_OVERHEAD = 0.05


@dataclass(frozen=True)
class Case:
    name: str
    classes: int  # of 10 images each
    compared: int = 48
    crop: float | None = 0.875
    interpolation: str = "bilinear"
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD

    def preprocess(self, image: Image.Image) -> np.ndarray:
        """As the model's own library does it: Pillow resizes, and then the middle is cut out."""
        resample = Image.Resampling[self.interpolation.upper()]
        scale = None if self.crop is None else SIDE / self.crop / min(image.size)
        width, height = [SIDE if scale is None else round(scale * side) for side in image.size]
        left, top = (width - SIDE) // 2, (height - SIDE) // 2
        cropped = image.resize((width, height), resample).crop((left, top, left + SIDE, top + SIDE))
        planes = np.asarray(cropped).transpose(2, 0, 1).astype(np.float32, order="C") / 255
        return ((planes - np.float32(self.mean)[:, None, None]) / np.float32(self.std)[:, None, None])[None]


CASES = [
    Case("torchvision-resnet18", 40),
    Case("resnet18-int8", 40),
    Case("timm-mobilenetv4", 40, interpolation="bicubic"),
    Case("overconfident", 200, interpolation="bicubic"),
    Case("hf-vit-base", 12, compared=8, crop=None, mean=(0.5,) * 3, std=(0.5,) * 3),
]


def export_theirs(case: Case, path: Path, images: np.ndarray) -> None:
    """Each as its users would: default exporter settings, which give a sidecar and the newest opset."""
    options = {"dynamic_shapes": ({0: "batch"},)}
    if case.name == "resnet18-int8":
        feeds = ({"image": case.preprocess(Image.fromarray(image))} for image in images[::25])
        reader = type("Reader", (), {"get_next": lambda self: next(feeds, None)})()
        source, unsigned = path.with_stem(CASES[0].name), quantization.QuantType.QUInt8
        quantization.quantize_static(source, path, reader, per_channel=True, activation_type=unsigned)
        return
    if case.name == "torchvision-resnet18":
        module = torchvision.models.resnet18()
        module.load_state_dict(timm.create_model("resnet18.tv_in1k", pretrained=True).state_dict())
    elif case.name == "hf-vit-base":
        from transformers import ViTForImageClassification

        module = ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    else:
        module = timm.create_model("mobilenetv4_conv_small.e2400_r224_in1k", pretrained=True)
    if case.name == "overconfident":  # five times the logits, then a softmax, and a fixed batch of 1
        for parameter in module.classifier.parameters():
            parameter.data *= 5
        module, options = torch.nn.Sequential(module, torch.nn.Softmax(1)), {}
    example = torch.zeros(2 if options else 1, 3, SIDE, SIDE)
    torch.onnx.export(module.eval(), (example,), path, input_names=["image"], verbose=False, **options)


def calibrate(case: Case, theirs: Path, wrapped: Path, images: np.ndarray, labels: np.ndarray) -> bool:
    np.savez(data := wrapped.with_suffix(".npz"), images=images, labels=labels)
    habits = {name: getattr(case, name) for name in ("crop", "interpolation", "mean", "std")}
    result = voltakit.calibrate(theirs, data, out=wrapped, classes=ImageNetInfo().label_names(), bgr=False, **habits)

    # At this size neither side resizes, so both models see the same pixels.
    side = round(SIDE / (case.crop or 1))
    photos = [Image.fromarray(image).resize((side, side)) for image in images[:: len(images) // case.compared]]
    session, model = open_session(theirs), voltakit.Predictor(wrapped)
    same = sum(
        session.run(None, {"image": case.preprocess(photo)})[0].argmax() == model(np.asarray(photo)[None]).label[0]
        for photo in photos
    )
    before, after, about = result.before, result.after, result.metadata.backbone
    changes = [
        f"{name} {getattr(before, name):.3f} -> {getattr(after, name):.3f}"
        for name in ("accuracy", "ece", "nll", "coverage", "false_unknown")
    ]
    print(
        f"{case.name}: {about['operator_sets']}, ends in {about['ending']}, {about['embedding']} features, "
        f"{len(labels)} images, {after.rows} for the figures\n  {', '.join(changes)}\n"
        f"  ECE noise band up to {after.ece_floor_p95:.3f}; same label on {same} of {len(photos)}",
        flush=True,
    )
    return same == len(photos) and (case.name != "overconfident" or after.ece <= after.ece_floor_p95)


def time_overhead(case: Case, theirs: Path, wrapped: Path, photo: Image.Image, seconds: float) -> bool:
    """From a decoded photo to the answer, at batch 1. The calls take turns, so that drift hits all alike."""
    session, model, pixels = open_session(theirs), voltakit.Predictor(wrapped), np.asarray(photo)[None]
    graph = onnx.load(wrapped)
    cut(graph.graph, list(graph.graph.input), floats(["backbone/pixels"]))
    resize = open_session(graph.SerializeToString())
    calls = {
        "wrapped": lambda: model(pixels),
        "Pillow": lambda: session.run(None, {"image": case.preprocess(photo)}),
        "the file's own resize": lambda: session.run(None, {"image": resize.run(None, {"image": pixels})[0]}),
    }
    times, end = {name: [] for name in calls}, time.perf_counter() + seconds
    while time.perf_counter() < end or len(times["wrapped"]) < 12:
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            times[name].append(1000 * (time.perf_counter() - start))
    medians = {name: np.median(taken[2:]) for name, taken in times.items()}
    ours = medians.pop("wrapped")
    others = "; ".join(f"theirs after {name} {ms:.2f} ms ({ours / ms - 1:+.1%})" for name, ms in medians.items())
    print(f"{case.name}: wrapped {ours:.2f} ms; {others}", flush=True)
    return ours / medians["Pillow"] - 1 < MOST_OVERHEAD


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=["quality", "latency"])
    parser.add_argument("--work", type=Path)
    parser.add_argument("--model", action="append", choices=[case.name for case in CASES], help="Default: all.")
    parser.add_argument("--seconds", type=float, default=5, help="Of timing for each model.")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)

    dataset = load_dataset(arguments.data / "tiny-imagenet-200").for_testing()
    failed = []
    with tempfile.TemporaryDirectory() as scratch:
        (work := arguments.work or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for case in (case for case in CASES if case.name in (arguments.model or [case.name])):
            rows = np.flatnonzero(np.isin(dataset.labels, np.unique(dataset.labels)[: case.classes]))
            images = np.stack([dataset.inputs.read(row) for row in rows])
            theirs, wrapped = work / f"{case.name}.onnx", work / f"{case.name}-calibrated.onnx"
            if case.name == "resnet18-int8" and not (source := theirs.with_stem(CASES[0].name)).exists():
                export_theirs(CASES[0], source, images)
            if not theirs.exists():
                export_theirs(case, theirs, images)
            must_calibrate = arguments.only != "latency" or not wrapped.exists()
            if must_calibrate and not calibrate(case, theirs, wrapped, images, dataset.labels[rows]):
                failed.append(f"{case.name} (quality)")
            photo = Image.fromarray(images[0]).resize(PHOTO)
            if arguments.only != "quality" and not time_overhead(case, theirs, wrapped, photo, arguments.seconds):
                failed.append(f"{case.name} (latency)")
    sys.exit(f"Missed the aim: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
