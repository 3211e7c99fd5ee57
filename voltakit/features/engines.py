"""An engine runs a backbone over many images."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field

import numpy as np

from voltakit.arrays import Floats, Pixels
from voltakit.runtime.providers import open_session
from voltakit.runtime.threads import usable_cores

Embed = Callable[[Iterator[Pixels]], Floats]  # stacks of images, [N, H, W, 3] each, to their features


@dataclass(frozen=True)
class Engine:
    key: str  # names all that decides the features, apart from the image
    started: Callable[[], AbstractContextManager[Embed]]  # sets up, which a warm cache never pays for
    cached: bool = True  # not for a model that is run only once
    min_side: int | None = None  # that a decoder may scale down to
    batch_size: int = 4
    workers: int = field(default_factory=usable_cores)


def graph_engine(graph: bytes, cached: bool = True) -> Engine:
    """An ONNX graph from `image` to `features`, on the CPU, with images decoded in full as an app would."""

    @contextmanager
    def started() -> Iterator[Embed]:
        session = open_session(graph, threads=1)
        yield lambda stacks: np.concatenate([session.run(["features"], {"image": stack})[0] for stack in stacks])

    return Engine(f"{hashlib.sha256(graph).hexdigest()[:24]}-onnx-full", started, cached)
