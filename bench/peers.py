"""The usual way to do the same jobs, written as the libraries' own tutorials do it.

As a program: `peers.py train FOLDER MODEL.onnx`, or `peers.py predict MODEL.onnx INPUT`.
"""

import json
import os
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def resnet18():
    """torchvision's network and weights, without its classifier."""
    import torch
    import torchvision
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    network = torchvision.models.resnet18()
    network.load_state_dict(load_file(hf_hub_download("timm/resnet18.tv_in1k", "model.safetensors")))
    network.fc = torch.nn.Identity()
    return network.eval().requires_grad_(False)


def imagenet_transform():
    from torchvision.models import ResNet18_Weights

    return ResNet18_Weights.IMAGENET1K_V1.transforms()


def extract(network, folder: Path, workers: int, device: str = "cpu"):
    import torch
    from torchvision.datasets import ImageFolder

    dataset = ImageFolder(folder, imagenet_transform())
    loader = torch.utils.data.DataLoader(dataset, batch_size=64, num_workers=workers, pin_memory=device == "cuda")
    with torch.no_grad():
        return torch.cat([network(images.to(device)).cpu() for images, _ in loader]), torch.tensor(dataset.targets)


def plain_loop(network, loss, features, labels, epochs: int, batch_size: int = 256, device: str = "cpu") -> None:
    """A DataLoader, float32 and stock AdamW over one cycle. `loss` takes the inputs, labels and progress."""
    import torch

    rows = torch.utils.data.TensorDataset(features, labels)
    loader = torch.utils.data.DataLoader(rows, batch_size, shuffle=True, drop_last=len(rows) > batch_size)
    optimiser = torch.optim.AdamW([p for p in network.parameters() if p.requires_grad], weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, epochs * len(loader), pct_start=0.15)
    network.train()
    for _ in range(epochs):
        for inputs, truth in loader:
            optimiser.zero_grad()
            loss(inputs.to(device), truth.to(device), schedule.last_epoch / schedule.total_steps).backward()
            optimiser.step()
            schedule.step()
    network.eval()


def train_head(features, labels, device: str = "cpu"):
    from torch import nn

    layers = [nn.Linear(features.shape[1], 1024), nn.LayerNorm(1024), nn.GELU(), nn.Dropout(0.2), nn.Linear(1024, 128)]
    head = nn.Sequential(*layers, nn.Linear(128, int(labels.max()) + 1)).to(device)
    plain_loop(head, lambda x, y, _: nn.functional.cross_entropy(head(x), y), features, labels, 10, device=device)
    return head


def train(folder: str, out: str) -> None:
    import torch

    network = resnet18()
    head = train_head(*extract(network, Path(folder), workers=1))
    example = (torch.zeros(1, 3, 224, 224),)
    torch.onnx.export(torch.nn.Sequential(network, head).eval(), example, out, external_data=False, verbose=False)


def predict(model: str, source: str) -> None:
    """Prints what `voltakit predict --json` prints."""
    import numpy as np
    import onnxruntime
    from PIL import Image, ImageOps

    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    classes = json.loads(session.get_modelmeta().custom_metadata_map["voltakit"])["classes"]

    def say(names, outputs) -> None:
        for name, shares, label, confidence, score, unknown, members in zip(
            names, *(output.tolist() for output in outputs), strict=True
        ):
            answer = {"input": name, "label": classes[label], "confidence": confidence}
            answer |= {"probabilities": dict(zip(classes, shares, strict=True)), "ood_score": score}
            chosen = [name for name, member in zip(classes, members, strict=True) if member]
            print(json.dumps(answer | {"is_unknown": unknown, "prediction_set": chosen}))

    if source.endswith(".csv"):
        rows = np.loadtxt(source, np.float32, delimiter=",", skiprows=1)
        for start in range(0, len(rows), 1024):
            batch = rows[start : start + 1024]
            say((f"{source}:{start + n + 1}" for n in range(len(batch))), session.run(None, {"features": batch}))
    else:
        for path in sorted(Path(source).rglob("*.jpg")):
            pixels = np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))
            say([str(path)], session.run(None, {"image": pixels[None]}))


if __name__ == "__main__":
    {"train": train, "predict": predict}[sys.argv[1]](*sys.argv[2:])
