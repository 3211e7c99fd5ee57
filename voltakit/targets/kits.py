"""Starter kits: a small working app beside an exported file, for one runtime each."""

import hashlib
import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from voltakit.errors import VoltakitError, check_choice
from voltakit.runtime.metadata import Metadata
from voltakit.storage.writing import staged
from voltakit.targets.golden import EXPECTED, golden_files, input_name
from voltakit.targets.registry import open_model
from voltakit.wording import listing

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the sources inside the package, and a checkout beside it.
SOURCES = _PACKAGE / "exporters" if (_PACKAGE / "exporters").is_dir() else _PACKAGE.parent / "exporters"
TEMPLATE_SUFFIX = ".jinja"
RECORD = ".voltakit-kit"  # the kit's name, then a hash of each file as it was written, a line each


@dataclass(frozen=True)
class Kit:
    format: str
    takes_tables: bool = False
    shared: tuple[str, ...] = ()  # files of exporters/shared


KITS = {
    "python": Kit("onnx", takes_tables=True),
    "cpp": Kit("onnx", shared=("app.hpp",)),
    "node": Kit("onnx", takes_tables=True, shared=("model.js",)),
    "web": Kit("onnx", shared=("model.js",)),
    "libtorch": Kit("torchscript", shared=("app.hpp",)),
}


def check_kit(name: str, format: str, is_table: bool, folder: Path, batch: int = 1) -> None:
    """Refuse a kit that cannot serve this model, or that would replace a file of the user's.

    `batch` is the batch size of a fixed-size export.
    """
    check_choice("kit", name, KITS)
    kit = KITS[name]
    if format != kit.format:
        raise VoltakitError(f"The {name} kit runs {kit.format} files. Pass --format {kit.format}.")
    if is_table and not kit.takes_tables:
        others = " or ".join(other for other in KITS if KITS[other].takes_tables)
        raise VoltakitError(f"The {name} kit takes photos, and this model takes a table. Pass --kit {others}.")
    if batch != 1:
        raise VoltakitError(f"A kit runs one photo at a time, not {batch}. Leave out --batch or --kit.")

    earlier_kit, *hashes = _recorded(folder) or [name]
    if earlier_kit != name:
        raise VoltakitError(f"{folder} holds the {earlier_kit} kit. Give --out a file in another folder.")
    targets = [folder / file for file in (*_sources(name), input_name(is_table), EXPECTED)]
    taken = [path for path in targets if os.path.lexists(path)]
    if theirs := [path.name for path in taken if not path.is_file() or _hash(path.read_bytes()) not in hashes]:
        raise VoltakitError(
            f"The {name} kit would replace your own or edited {listing(theirs)} in {folder}. "
            "Give --out a file in another folder, or leave out --kit to write only the model."
        )


def write_kit(name: str, model_path: Path) -> list[Path]:
    """Write the app, its README and a golden input and output beside the model, and return their paths."""
    check_choice("kit", name, KITS)
    folder, model = model_path.parent, open_model(model_path)
    fixed_shape = model.metadata.fixed_shape
    is_table = model.metadata.columns is not None
    check_kit(name, KITS[name].format, is_table, folder, batch=fixed_shape[0] if fixed_shape else 1)

    files = {file: _render(source, model_path.name, model.metadata) for file, source in _sources(name).items()}
    files |= golden_files(model)
    # Written first and with the earlier hashes, so that half a kit is not taken for the user's work.
    record = dict.fromkeys([name, *_recorded(folder), *map(_hash, files.values())])
    for file, content in {RECORD: "\n".join([*record, ""]).encode(), **files}.items():
        with staged(folder / file) as draft:
            draft.write_bytes(content)
    return [folder / file for file in files]


def _sources(name: str) -> dict[str, Path]:
    """Each file of a kit, by the name that it is written under."""
    own = sorted(path for path in (SOURCES / name).iterdir() if path.is_file())
    shared = [SOURCES / "shared" / file for file in KITS[name].shared]
    return {path.name.removesuffix(TEMPLATE_SUFFIX): path for path in own + shared}


def _render(source: Path, model_name: str, metadata: Metadata) -> bytes:
    if source.suffix != TEMPLATE_SUFFIX:
        return source.read_bytes()
    templates = Environment(
        loader=FileSystemLoader(SOURCES), undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    text = templates.get_template(source.relative_to(SOURCES).as_posix()).render(
        model_argument=shlex.quote(f"./{model_name}" if model_name.startswith("-") else model_name),
        model_url=quote(os.fsencode(model_name), safe=""),
        golden_input=input_name(metadata.columns is not None),
        golden_expected=EXPECTED,
        metadata=metadata,
    )
    return text.encode(errors="surrogateescape")


def _recorded(folder: Path) -> list[str]:
    record = folder / RECORD
    return record.read_text(errors="replace").split() if record.is_file() else []


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
