"""The CUDA paths against plain PyTorch and a default ONNX Runtime session. Needs no data and no download.

The weights are random, which does not change the time. `gpu.py cpu` checks the script itself without a GPU.
"""

import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime
import peers
import timm
import torch
from common import cold_cache, race
from PIL import Image
from safetensors.torch import save_file

import voltakit
from voltakit.data.load import load_dataset
from voltakit.data.splits import split_rows
from voltakit.features.extraction import extract
from voltakit.methods.volta import Volta
from voltakit.model.backbones import load_backbone
from voltakit.report.terminal import print_table
from voltakit.run.plan import Plan
from voltakit.runtime.providers import resolve_provider
from voltakit.runtime.threads import usable_cores
from voltakit.training.extraction import fastest_engine
from voltakit.training.heads import EMBEDDING_RECIPES, make_trainers

DEVICE = sys.argv[1] if len(sys.argv) > 1 else "cuda"
PHOTOS, ROWS, CALLS = (4000, 50_000, 200) if DEVICE == "cuda" else (60, 2000, 2)


def write_photos(folder: Path, count: int) -> Path:
    rng = np.random.default_rng(count)
    for number in range(count):
        (folder / str(number % 3)).mkdir(parents=True, exist_ok=True)
        blocks = rng.integers(0, 150, (24, 32, 3), np.uint8) + np.uint8(50 * (number % 3))
        Image.fromarray(blocks).resize((500, 375)).save(folder / str(number % 3) / f"{number}.jpg")
    return folder


def show(title: str, times: dict[str, float]) -> None:
    best = min(time for name, time in times.items() if not name.startswith("voltakit"))
    rows = [[name, f"{time * 1e3:,.2f}", f"{best / time:.2f}"] for name, time in times.items()]
    print_table(["", "ms", "Against the best peer"], rows, title)


def extraction(work: Path, network: torch.nn.Module) -> None:
    folder, backbone = write_photos(work / "photos", PHOTOS), load_backbone("paper", work / "weights.safetensors")

    def ours() -> None:
        with cold_cache():
            extract(load_dataset(folder).inputs, fastest_engine(backbone, torch.device(DEVICE)))

    workers = {max(1, usable_cores() // 2), usable_cores()}
    loaders = {f"DataLoader, {n} workers": partial(peers.extract, network, folder, n, DEVICE) for n in workers}
    show(f"Extracting {PHOTOS:,} photos", race({"voltakit": ours} | loaders, rounds=3))


def head_training() -> None:
    features, labels = torch.randn(ROWS, 512), torch.arange(ROWS) % 10
    split = split_rows(labels.numpy(), np.arange(ROWS), None, 0)
    plan = Plan(tuple("0123456789"), None, None, labels.numpy(), np.arange(ROWS), split, features=features.numpy())
    fitted = torch.from_numpy(split.roles == 0)
    entrants = {
        "voltakit": lambda: make_trainers(plan, EMBEDDING_RECIPES[0], 0, torch.device(DEVICE))[0].trained(Volta).cpu(),
        "plain loop": lambda: peers.train_head(features[fitted], labels[fitted], DEVICE).cpu(),
    }
    show(f"Training a head on {int(fitted.sum()):,} rows", race(entrants, rounds=3))


def latency(work: Path, network: torch.nn.Module) -> None:
    """From 224 × 224 pixels on the host to outputs on the host. The peers get them normalised already."""
    options = {"backbone": "paper", "weights": work / "weights.safetensors", "device": DEVICE, "out": work / "run"}
    run = voltakit.train(write_photos(work / "few", 45), **options).run
    pixels, planes = np.zeros((1, 224, 224, 3), np.uint8), torch.zeros(1, 3, 224, 224)
    example = (planes.to(DEVICE),)
    traced = torch.jit.optimize_for_inference(torch.jit.trace(network, example))
    torch.onnx.export(network, example, work / "peer.onnx", input_names=["x"], external_data=False, verbose=False)
    session = onnxruntime.InferenceSession(work / "peer.onnx", providers=[resolve_provider(DEVICE)])
    assert session.get_providers()[0] == resolve_provider(DEVICE)
    entrants = {
        "eager torch": lambda: network(planes.to(DEVICE)).cpu(),
        "TorchScript": lambda: traced(planes.to(DEVICE)).cpu(),
        "default ONNX Runtime session": partial(session.run, None, {"x": planes.numpy()}),
    }
    for precision, size in (("fp32", None), ("fp32", "224x224"), ("fp16", "224x224")):
        model = voltakit.Predictor(voltakit.export(run, precision=precision, fixed_size=size, max_drop=1).path, DEVICE)
        name = f"voltakit {precision}{', fixed' * bool(size)}{', CUDA graph' * model.cuda_graph}"
        entrants |= {name: partial(model, pixels), f"{name}, no host copies": model.bound(pixels).run_on_device}
    show("Batch 1", race(entrants, rounds=5, calls=CALLS))


if __name__ == "__main__":
    with TemporaryDirectory() as scratch, cold_cache():
        resnet = timm.create_model("resnet18", zero_init_last=False).eval().requires_grad_(False)
        save_file(resnet.state_dict(), Path(scratch) / "weights.safetensors")
        resnet.reset_classifier(0)
        print(torch.cuda.get_device_name() if DEVICE == "cuda" else "CPU", "with torch", torch.__version__)
        extraction(Path(scratch), resnet.to(DEVICE))
        head_training()
        latency(Path(scratch), resnet)
