"""What a format has to provide. A target loads its libraries only when it is used, so listing them costs nothing."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from voltakit.errors import VoltakitError, check_choice
from voltakit.runtime.metadata import Description, Metadata
from voltakit.runtime.predictor import Model
from voltakit.storage.writing import check_replaceable

if TYPE_CHECKING:
    from voltakit.calibration.evidence import Read, Readout
    from voltakit.calibration.fitting import Constants, Decide
    from voltakit.calibration.policy import Policy
    from voltakit.data.dataset import Inputs
    from voltakit.features.engines import Engine

PRECISIONS = ("fp32", "fp16", "int8")


@dataclass(frozen=True)
class Form:
    """How a backbone is written. The default leaves it as it is."""

    precision: str = "fp32"
    fixed_shape: list[int] | None = None  # [N, H, W, 3]

    @property
    def is_lossy(self) -> bool:
        return self.precision != "fp32"

    def applied_to(self, description: Description) -> Description:
        if self.fixed_shape and description.preprocessing:
            description = replace(
                description, preprocessing={**description.preprocessing, "fixed_shape": self.fixed_shape}
            )
        return replace(description, precision=self.precision) if self.is_lossy else description


class Shippable(Protocol):
    """A Classifier, or an exported file that gets new constants."""

    @property
    def description(self) -> Description: ...

    @property
    def fold_heads(self) -> list["Read"]: ...

    def read(self, batches: Iterator[NDArray[Any]]) -> "Readout": ...


@dataclass(frozen=True)
class Lowered:
    """A model as a target runs it, lacking only its constants."""

    engine: "Engine | None"  # runs its backbone; a table has none
    read: "Read"
    decide: "Decide"
    write: Callable[["Constants", Metadata, Path], None]

    def read_inputs(self, batches: Iterator[NDArray[Any]]) -> "Readout":
        if self.engine is None:
            return self.read(np.concatenate(list(batches)))
        with self.engine.started() as embed:
            return self.read(embed(batches))


class Target(ABC):
    name: str
    suffixes: tuple[str, ...]
    precisions: tuple[str, ...] = PRECISIONS[:1]
    fixes_size = False
    takes_graphs = False  # whether it can hold a model that comes as ONNX
    tolerance = 1e-3  # of a probability, between the saved file and the model

    @abstractmethod
    def lower(self, model: Shippable, policy: "Policy", form: Form, fitting: "Callable[[], Inputs]") -> Lowered:
        """`fitting` gives training inputs, for a precision that needs to see some."""

    @abstractmethod
    def open(self, path: Path, provider: str = "cpu", threads: int | None = None, for_many: bool = False) -> Model:
        """`for_many` trades the latency of one input for throughput: each core then takes whole inputs."""

    @abstractmethod
    def check_usable(self, provider: str = "cpu") -> None:
        """Refuse, before any long work, what this machine cannot run."""

    @abstractmethod
    def stored_metadata(self, path: Path) -> str | bytes | None:
        """Without running anything in the file. None if it has none, or is not of this format."""

    def check_output(self, out: Path, form: Form) -> None:
        """Refuse, before any long work, a form that this format lacks and a name that is not ours to replace."""
        self.check_usable()
        check_choice("precision", form.precision, PRECISIONS)
        if form.precision not in self.precisions or (form.fixed_shape and not self.fixes_size):
            asked = "--fixed-size" if form.precision in self.precisions else f"--precision {form.precision}"
            raise VoltakitError(f"The {self.name} format has no portable form of {asked}. Use --format onnx for it.")
        if out.suffix.lower() not in self.suffixes:
            raise VoltakitError(
                f"The name of a {self.name} file must end in {' or '.join(self.suffixes)}, unlike {out}."
            )
        check_replaceable(out, lambda earlier: bool(self.stored_metadata(earlier)))
