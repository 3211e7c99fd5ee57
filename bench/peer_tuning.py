"""A plain fine-tune with timm, as its tutorials write one: a DataLoader, the usual augmentation, AdamW over one cycle.

As a program: `peer_tuning.py NETWORK SIDE RATE TRAIN TEST RESULT.json`, where the data are folders of class folders.
"""

import json
import sys
import time
from pathlib import Path

EPOCHS, BATCH = 8, 32


def main(name: str, side: str, rate: str, train: str, test: str, result: str) -> None:
    started = time.perf_counter()  # its time includes loading torch, as ours does
    import timm
    import torch
    from torch.utils.data import DataLoader
    from torchvision import transforms
    from torchvision.datasets import ImageFolder

    torch.manual_seed(0)
    # Its user knows that a mirror or a bold crop spoils a digit.
    is_digits, size = "svhn" in train, (int(side), int(side))
    finish = [
        transforms.ToTensor(),
        transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
    ]
    changes = [
        transforms.RandomResizedCrop(size, (0.7 if is_digits else 0.3, 1)),
        transforms.RandomRotation(10) if is_digits else transforms.RandomHorizontalFlip(),
        transforms.ColorJitter(0.25, 0.25, 0.25),
    ]
    photos = ImageFolder(train, transforms.Compose(changes + finish))
    loader = DataLoader(photos, BATCH, shuffle=True, drop_last=True, num_workers=1, persistent_workers=True)
    network = timm.create_model(name, pretrained=True, num_classes=len(photos.classes))
    network = network.to(memory_format=torch.channels_last).train()
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, float(rate), EPOCHS * len(loader), pct_start=0.15)
    for _ in range(EPOCHS):
        for images, labels in loader:
            optimiser.zero_grad()
            logits = network(images.contiguous(memory_format=torch.channels_last))
            torch.nn.functional.cross_entropy(logits, labels, label_smoothing=0.1).backward()
            optimiser.step()
            schedule.step()
    seconds = time.perf_counter() - started

    tested = ImageFolder(test, transforms.Compose([transforms.Resize(size), *finish]))
    with torch.no_grad():
        right = sum(int((network.eval()(x).argmax(1) == y).sum()) for x, y in DataLoader(tested, BATCH))
    Path(result).write_text(json.dumps({"accuracy": right / len(tested), "seconds": seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
