"""What an exported file says about itself. docs/embedding.md explains each field."""

import json
from dataclasses import asdict, dataclass, field
from typing import Literal, NotRequired, Self, TypedDict

from voltakit.data.dataset import Column, Images, Inputs
from voltakit.data.photos.frames import Frames
from voltakit.errors import VoltakitError
from voltakit.runtime.contract import CONTRACT, CONTRACTS, Contract, decode
from voltakit.runtime.fingerprints import FittedOn

ONNX_KEY = "voltakit"


class BackboneFacts(TypedDict):
    name: str
    licence: str
    ending: NotRequired[str]  # from here on, of a wrapped model
    embedding: NotRequired[int]
    operator_sets: NotRequired[dict[str, int]]


class ResizeFacts(TypedDict):
    size: list[int]
    interpolation: str
    antialias: bool


class PreprocessingFacts(TypedDict):
    crop: Literal["none", "central square", "central window"]
    resize: ResizeFacts
    mean: list[float]
    std: list[float]
    crop_share: NotRequired[float | None]
    channels: NotRequired[str]
    fixed_shape: NotRequired[list[int]]


class ColumnLimits(TypedDict):
    low: float
    high: float
    gap_costs: list[float]


class Thresholds(TypedDict):
    unknown: float
    conformal: list[float]
    accept: NotRequired[float]  # since format 2


class CalibrationFacts(TypedDict):
    keep: float
    coverage: float
    per_class: bool
    calibrator: str
    set_score: str
    score: str
    signal_shares: list[float]
    rows: int
    guarantee: Literal["exact", "approximate"]
    units: NotRequired[int]  # from here on, since format 2
    max_error: NotRequired[float]
    costs: NotRequired[list[float]]
    example_weight: NotRequired[float]
    spare_ranks: NotRequired[int]
    outputs_of: NotRequired[Literal["the file", "fold heads"]]


@dataclass(frozen=True, kw_only=True)
class Description:
    """What is known of a model before it is calibrated."""

    classes: tuple[str, ...]
    method: str
    precision: str = "fp32"
    run_id: str | None = None  # lets `bench` find the test rows, with no path in the file
    backbone: BackboneFacts | None = None
    preprocessing: PreprocessingFacts | None = None
    columns: tuple[Column, ...] | None = None  # for tables
    column_limits: list[ColumnLimits] | None = None
    label_column: str | None = None
    fitted_on: FittedOn = field(default_factory=FittedOn)

    @property
    def fixed_shape(self) -> list[int] | None:
        """[N, H, W, 3], for a file that takes no other."""
        return None if self.preprocessing is None else self.preprocessing.get("fixed_shape")

    @property
    def cropped(self) -> bool:
        return self.preprocessing is not None and self.preprocessing["crop"] != "none"

    def framed(self, inputs: Inputs) -> Inputs:
        """The inputs at the size that the file takes, if it takes only one."""
        shape = self.fixed_shape
        return Frames(inputs, shape[1], shape[2], self.cropped) if shape and isinstance(inputs, Images) else inputs


@dataclass(frozen=True, kw_only=True)
class Metadata(Description):
    temperature: float
    thresholds: Thresholds
    calibration: CalibrationFacts
    figures: dict[str, float] = field(default_factory=dict)  # on the calibration rows
    format_version: int = CONTRACT.version

    @property
    def contract(self) -> Contract:
        return CONTRACTS[self.format_version]

    @property
    def max_error(self) -> float | None:
        """None for a file that has no `is_accepted`, and so accepts nothing."""
        return self.calibration.get("max_error")

    @property
    def costs(self) -> list[float]:
        return self.calibration.get("costs", [])

    @property
    def input_name(self) -> str:
        return self.contract.photo_input if self.columns is None else self.contract.table_input

    def to_json(self) -> str:
        return json.dumps(asdict(self), allow_nan=False)

    @classmethod
    def from_json(cls, text: str | bytes | None, origin: object) -> Self:
        if not text:
            raise VoltakitError(f"{origin} is not a voltakit model. Make one with `voltakit export`.")
        try:
            return decode(text, cls, {version: each.migration for version, each in CONTRACTS.items()}, origin)
        except (ValueError, KeyError, TypeError) as error:
            raise VoltakitError(f"The metadata of {origin} is damaged ({error}). Export it again.") from error
