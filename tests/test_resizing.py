"""The matrix products that stand for a Resize give what Pillow does, at any size."""

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

from voltakit.model.preprocessing import Resize
from voltakit.model.specs import InputSpec
from voltakit.runtime.providers import open_session
from voltakit.targets.onnx.convert import PHOTO_AXES, to_onnx
from voltakit.targets.onnx.fixed_size import fix_frame
from voltakit.targets.onnx.resizing import lower_resize


def by_pillow(image, module):
    rows, columns = module.window(*image.shape[:2])
    top, left = (image.shape[0] - rows) // 2, (image.shape[1] - columns) // 2
    planes = image[top : top + rows, left : left + columns].astype(np.float32).transpose(2, 0, 1)
    kernel = Image.Resampling[module.interpolation.upper()]
    return [Image.fromarray(plane).resize(module.shape[::-1], kernel) for plane in planes]


@pytest.mark.parametrize(
    ("size", "crop", "interpolation"),
    [
        ((126, 126), 1.0, "bicubic"),
        ((37, 3), 0.875, "bilinear"),
        ((1, 20), None, "bicubic"),
        ((33, 33), None, "bicubic"),
    ],
)
def test_any_image_is_resized_as_by_pillow(size, crop, interpolation):
    module = Resize(spec := InputSpec(*size, crop, interpolation))
    traced = to_onnx(module, {"image": torch.zeros((2, 480, 640, 3), dtype=torch.uint8)}, PHOTO_AXES, ["resized"])
    graph = lower_resize(traced.SerializeToString(), spec)
    assert "Resize" not in {node.op_type for node in onnx.load_from_string(graph).graph.node}

    rng, session = np.random.default_rng(0), open_session(graph)
    for shape in [(1, 1), (2, 700), size, (2300, 2100), *np.exp(rng.uniform(0, 6.5, (60, 2))).astype(int)]:
        images = rng.integers(0, 256, (1 + (shape[0] < 500), *shape, 3), np.uint8)
        (found,) = session.run(None, {"image": images})
        np.testing.assert_allclose(found, [by_pillow(image, module) for image in images], atol=0.02, err_msg=str(shape))

    assert session.run(None, {"image": images[:0]})[0].shape == (0, 3, *size)

    fixed = fix_frame(graph, *images.shape[1:3])
    assert "Range" not in {node.op_type for node in onnx.load_from_string(fixed).graph.node}
    np.testing.assert_allclose(open_session(fixed).run(None, {"image": images})[0], found, atol=1e-3)
