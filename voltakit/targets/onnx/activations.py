"""What a graph's layers see on real images, gathered one image at a time so that memory does not grow with them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view

from voltakit.arrays import Floats, Pixels
from voltakit.runtime.providers import open_session
from voltakit.targets.onnx.editing import attributes_of

MOST_PATCHES = 256  # from one image, for one layer
MOST_FAN_IN = 1536  # wider layers are costly to correlate, and the least sensitive


@dataclass
class Activations:
    extremes: dict[str, list[tuple[float, float]]] = field(default_factory=dict)  # in each image
    channel_range: dict[str, Floats] = field(default_factory=dict)  # [2, channels] over all images, last axis
    moments: dict[str, Floats] = field(default_factory=dict)  # Σ xxᵀ of a layer's inputs, by its output's name

    def usual_range(self, name: str, share: float) -> tuple[float, float]:
        """Wide enough for this share of the images."""
        least, greatest = np.array(self.extremes[name]).T
        return float(np.quantile(least, 1 - share)), float(np.quantile(greatest, share))


def observe(
    model: onnx.ModelProto, layers: Sequence[onnx.NodeProto], tensors: Sequence[str], images: Iterable[Pixels]
) -> Activations:
    """Watch the inputs of these Conv and MatMul layers, and these other tensors."""
    shapes = {tensor.name: tuple(tensor.dims) for tensor in model.graph.initializer}
    names = list(dict.fromkeys([*(layer.input[0] for layer in layers), *tensors]))
    watched = onnx.load_from_string(model.SerializeToString())
    watched.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session, rng, seen = open_session(watched.SerializeToString()), np.random.default_rng(0), Activations()

    for image in images:
        values = dict(zip(names, session.run(names, {"image": image[None]}), strict=True))
        for name, value in values.items():
            seen.extremes.setdefault(name, []).append((value.min(), value.max()))
        for layer in layers:
            name, shape = layer.input[0], shapes[layer.input[1]]
            if layer.op_type == "MatMul":
                rows = values[name].reshape(-1, shape[0])
                extremes = np.concatenate([rows, seen.channel_range.get(name, rows[:1])])
                seen.channel_range[name] = np.stack([extremes.min(0), extremes.max(0)])
            else:
                rows = _patches(values[name][0], shape[2:], attributes_of(layer).get("pads", [0] * 4), rng)
            if rows.shape[1] <= MOST_FAN_IN:
                seen.moments[layer.output[0]] = rows.T @ rows + seen.moments.get(layer.output[0], 0)
    return seen


def _patches(planes: Floats, kernel: tuple[int, ...], pads: list[int], rng: np.random.Generator) -> Floats:
    padded = np.pad(planes, [(0, 0), (pads[0], pads[2]), (pads[1], pads[3])])
    windows = sliding_window_view(padded, kernel, axis=(1, 2))
    rows, columns = np.divmod(rng.permutation(windows.shape[1] * windows.shape[2])[:MOST_PATCHES], windows.shape[2])
    patches: Floats = windows[:, rows, columns].swapaxes(0, 1).reshape(len(rows), -1)
    return patches
