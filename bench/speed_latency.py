"""From a decoded photo to a decision at batch 1: our files, and the peers' deployments of the paper's model."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import peers
import torch
from common import plain_session, publish, race
from PIL import Image

import voltakit
from voltakit.runtime.threads import usable_cores
from voltakit.targets.torchscript import TorchScriptModel

in_turns = partial(race, rounds=10, calls=32, rest=0.25)
SETTINGS = [  # a photo's size, the threads, and the calls in a turn
    ((500, 375), 1, 16),
    *(
        (size, usable_cores(), calls)
        for size, calls in [((160, 160), 16), ((500, 375), 32), ((1920, 1080), 12), ((4000, 3000), 5)]
    ),
]


def export(data: Path, work: Path, backbone: str, method: str = "volta", **options) -> Path:
    run = work / f"{backbone}-{method}"
    if not run.exists():
        voltakit.train(data / "flowers", backbone=backbone, method=method, out=run)
    return voltakit.export(run, max_drop=1, **options).path


def photo(data: Path, size: tuple[int, int] = (500, 375)) -> Image.Image:
    return Image.open(min((data / "flowers" / "test").rglob("*.jpg"))).convert("RGB").resize(size)


def ours(path: Path, picture: Image.Image, threads: int = 0):
    return partial(plain_session(path, threads or usable_cores()).run, None, {"image": np.asarray(picture)[None]})


def peer_deployments(data: Path, work: Path) -> Callable[[Image.Image, int], dict]:
    os.environ["CI"] = "true"  # the only switch that OpenVINO's telemetry has, short of a file in the home folder
    import openvino
    from onnxruntime import quantization

    network, transform, fp32, int8 = peers.resnet18(), peers.imagenet_transform(), work / "a.onnx", work / "b.onnx"
    torch.onnx.export(
        network, (torch.zeros(1, 3, 224, 224),), fp32, input_names=["x"], external_data=False, verbose=False
    )

    class Reader(quantization.CalibrationDataReader):
        paths = iter(sorted((data / "flowers" / "train").rglob("*.jpg"))[::20])

        def get_next(self):
            return next(({"x": transform(Image.open(path).convert("RGB"))[None].numpy()} for path in self.paths), None)

    quantization.quantize_static(fp32, int8, Reader(), per_channel=True, activation_type=quantization.QuantType.QUInt8)

    def after_transform(picture: Image.Image, run, torch_threads: int = 1):
        torch.set_num_threads(torch_threads)  # idle torch threads would spin against another runtime's
        return np.asarray(run(transform(picture)[None]))

    def calls_on(picture: Image.Image, threads: int) -> dict:
        sessions = [plain_session(path, threads) for path in (fp32, int8)]
        hints = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
        compiled = openvino.Core().compile_model(int8, "CPU", hints).create_infer_request()
        call = partial(partial, after_transform, picture)
        calls = {
            "eager torch": call(network, threads),
            "ONNX Runtime fp32": call(lambda x: sessions[0].run(None, {"x": x.numpy()})[0]),
            "ONNX Runtime int8": call(lambda x: sessions[1].run(None, {"x": x.numpy()})[0]),
            "OpenVINO int8": call(lambda x: compiled.infer({"x": x.numpy()})[0]),
        }
        for name, each in calls.items():
            assert np.corrcoef(each().ravel(), calls["eager torch"]().ravel())[0, 1] > 0.98, f"{name} disagrees"
        return calls

    return calls_on


def headline(data: Path, work: Path) -> None:
    files = {
        "`fast`": export(data, work, "fast"),
        "`paper` int8": export(data, work, "paper", precision="int8"),
        "`paper`": export(data, work, "paper"),
        "`balanced` int8": export(data, work, "balanced", precision="int8"),
        "`balanced`": export(data, work, "balanced"),
    }
    scripted = TorchScriptModel(export(data, work, "fast", format="torchscript"))
    peers_on, columns = peer_deployments(data, work), []
    for (width, height), threads, calls in SETTINGS:
        picture = photo(data, (width, height))
        pixels, fixed = np.array(picture)[None], export(data, work, "fast", fixed_size=f"{height}x{width}")

        def through_torch(pixels=pixels, threads=threads):
            torch.set_num_threads(threads)
            return scripted(pixels)

        entrants = {name: ours(path, picture, threads) for name, path in files.items()}
        entrants["`fast`, `--fixed-size`"] = ours(fixed, picture, threads)
        entrants["`fast`, through `Predictor`"] = partial(voltakit.Predictor(files["`fast`"], threads=threads), pixels)
        entrants["`fast`, TorchScript"] = through_torch
        others = peers_on(picture, threads)
        times = in_turns({f"voltakit {name}": call for name, call in entrants.items()} | others, calls=calls)
        best = min(times[name] for name in others)
        columns.append([f"{time * 1e3:.2f} ({best / time:.2f}×)" for time in times.values()])
    torch.set_num_threads(usable_cores())
    titles = (f"{width} × {height}{', 1 thread' * (threads == 1)}" for (width, height), threads, _ in SETTINGS)
    header = ["ms (gain over the best peer)", *titles]
    publish("performance.md", "headline", header, zip(times, *columns, strict=True))


def int8(data: Path, work: Path) -> None:
    rows = []
    for backbone, side in (("paper", 224), ("balanced", 126)):
        files = {
            each: export(data, work, backbone, precision=each, fixed_size=f"{side}x{side}") for each in ("fp32", "int8")
        }
        times = in_turns({precision: ours(path, photo(data, (side, side))) for precision, path in files.items()})
        gain = times["fp32"] / times["int8"]
        rows.append([f"`{backbone}`", *(f"{time * 1e3:.2f}" for time in times.values()), f"{gain:.2f}×"])
    publish("performance.md", "int8", ["Fixed at the backbone's own size", "fp32 ms", "int8 ms", "Gain"], rows)


def sampled(data: Path, work: Path) -> None:
    methods = ("volta", "mc-dropout", "swag", "ensemble")
    times = in_turns({method: ours(export(data, work, "paper", method), photo(data)) for method in methods})
    rows = [[method, f"{time * 1e3:.2f}", f"{time / times['volta']:.2f}×"] for method, time in times.items()]
    publish("performance.md", "sampled", ["Method, on `paper`", "ms", "Of VOLTA's"], rows)
