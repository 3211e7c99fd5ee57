"""From a decoded photo to a decision at batch 1: our files, and the peers' deployments of the paper's model."""

import os
from functools import partial
from pathlib import Path

import numpy as np
import peers
import torch
from common import plain_session, publish, race
from PIL import Image

import voltakit
from voltakit.runtime.threads import usable_cores

in_turns = partial(race, rounds=10, calls=32, rest=0.25)


def export(data: Path, work: Path, backbone: str, method: str = "volta", **options) -> Path:
    run = work / f"{backbone}-{method}"
    if not run.exists():
        voltakit.train(data / "flowers", backbone=backbone, method=method, out=run)
    return voltakit.export(run, max_drop=1, **options).path


def photo(data: Path, size: tuple[int, int] = (500, 375)) -> Image.Image:
    return Image.open(min((data / "flowers" / "test").rglob("*.jpg"))).convert("RGB").resize(size)


def ours(path: Path, picture: Image.Image):
    return partial(plain_session(path, usable_cores()).run, None, {"image": np.asarray(picture)[None]})


def peer_deployments(data: Path, work: Path, picture: Image.Image) -> dict:
    os.environ["CI"] = "true"  # the only switch that OpenVINO's telemetry has, short of a file in the home folder
    import openvino
    from onnxruntime import quantization

    network, transform, fp32, int8 = peers.resnet18(), peers.imagenet_transform(), work / "a.onnx", work / "b.onnx"
    torch.onnx.export(network, (transform(picture)[None],), fp32, input_names=["x"], external_data=False, verbose=False)

    class Reader(quantization.CalibrationDataReader):
        paths = iter(sorted((data / "flowers" / "train").rglob("*.jpg"))[::20])

        def get_next(self):
            return next(({"x": transform(Image.open(path).convert("RGB"))[None].numpy()} for path in self.paths), None)

    quantization.quantize_static(fp32, int8, Reader(), per_channel=True, activation_type=quantization.QuantType.QUInt8)
    sessions = [plain_session(path, usable_cores()) for path in (fp32, int8)]
    compiled = openvino.Core().compile_model(int8, "CPU", {"PERFORMANCE_HINT": "LATENCY"}).create_infer_request()

    def after_transform(run, torch_threads: int = 1):
        def call():
            torch.set_num_threads(torch_threads)  # idle torch threads would spin against another runtime's
            return np.asarray(run(transform(picture)[None]))

        return call

    calls = {
        "eager torch": after_transform(network, usable_cores()),
        "ONNX Runtime fp32": after_transform(lambda x: sessions[0].run(None, {"x": x.numpy()})[0]),
        "ONNX Runtime int8": after_transform(lambda x: sessions[1].run(None, {"x": x.numpy()})[0]),
        "OpenVINO int8": after_transform(lambda x: compiled.infer({"x": x.numpy()})[0]),
    }
    for name, call in calls.items():
        assert np.corrcoef(call().ravel(), calls["eager torch"]().ravel())[0, 1] > 0.98, f"{name} disagrees"
    return calls


def headline(data: Path, work: Path) -> None:
    picture = photo(data)
    files = {
        "`fast`": export(data, work, "fast"),
        "`fast`, fixed at 375x500": export(data, work, "fast", fixed_size="375x500"),
        "`paper` int8": export(data, work, "paper", precision="int8"),
        "`paper`": export(data, work, "paper"),
        "`balanced` int8": export(data, work, "balanced", precision="int8"),
        "`balanced`": export(data, work, "balanced"),
    }
    others = peer_deployments(data, work, picture)
    times = in_turns({f"voltakit {name}": ours(path, picture) for name, path in files.items()} | others)
    torch.set_num_threads(usable_cores())
    best = min(times[name] for name in others)
    rows = [[name, f"{time * 1e3:.2f}", f"{best / time:.2f}×"] for name, time in times.items()]
    publish("performance.md", "headline", ["Deployment", "ms", "Against the best peer"], rows)

    del others  # their idle threads would disturb the next timings
    rows = []
    for backbone, side in (("paper", 224), ("balanced", 126)):
        square = photo(data, (side, side))
        times = in_turns(
            {"fp32": ours(files[f"`{backbone}`"], square), "int8": ours(files[f"`{backbone}` int8"], square)}
        )
        rows.append(
            [f"`{backbone}`", *(f"{t * 1e3:.2f}" for t in times.values()), f"{times['fp32'] / times['int8']:.2f}×"]
        )
    publish("performance.md", "int8", ["With no resizing", "fp32 ms", "int8 ms", "Gain"], rows)


def sampled(data: Path, work: Path) -> None:
    methods = ("volta", "mc-dropout", "swag", "ensemble")
    times = in_turns({method: ours(export(data, work, "paper", method), photo(data)) for method in methods})
    rows = [[method, f"{time * 1e3:.2f}", f"{time / times['volta']:.2f}×"] for method, time in times.items()]
    publish("performance.md", "sampled", ["Method, on `paper`", "ms", "Of VOLTA's"], rows)
