"""Every registered format keeps the contract, guards the user's files, and says what was done."""

import json
import shutil
import zipfile
from dataclasses import fields
from typing import get_args, get_type_hints

import numpy as np
import pytest
from samples import RELEASED

import voltakit
from voltakit.calibration.evidence import Readout
from voltakit.calibration.fitting import Constants
from voltakit.cli.export import export as export_command
from voltakit.data.photos import images
from voltakit.errors import UnreadableImageError
from voltakit.report.tables import describe_calibration
from voltakit.runtime.contract import CONTRACT
from voltakit.runtime.fingerprints import Fingerprints
from voltakit.runtime.metadata import Metadata
from voltakit.runtime.outputs import Outputs
from voltakit.targets.registry import TARGETS
from voltakit.targets.target import Form

each_target = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)


def test_the_contract_and_the_command_line_name_what_the_code_has():
    for kind, names in ((Outputs, CONTRACT.outputs), (Readout, CONTRACT.readout), (Constants, CONTRACT.constants)):
        assert tuple(field.name for field in fields(kind)) == names
    assert get_args(get_type_hints(export_command)["format"]) == tuple(TARGETS)


@each_target
def test_a_file_opens_with_its_metadata_and_may_replace_an_earlier_one(target, request):
    path = request.getfixturevalue(f"photo_{target.name}")
    model = target.open(path)
    assert model.metadata == Metadata.from_json(target.stored_metadata(path), path)
    assert model.metadata.format_version == 2
    assert describe_calibration(model.metadata.calibration).startswith("the outputs of fold heads")
    outputs, blank = model(np.zeros((2, 9, 30, 3), np.uint8)), Outputs.blank(2, 3)
    assert [(each.dtype, each.shape) for each in vars(outputs).values()] == [
        (each.dtype, each.shape) for each in vars(blank).values()
    ]
    for earlier in (path, RELEASED / "photos" / f"model{target.suffixes[0]}"):
        target.check_output(earlier, Form())


@each_target
@pytest.mark.parametrize("zipped", [False, True])
def test_a_file_that_only_mentions_a_format_version_is_not_ours(target, zipped, table_run, tmp_path):
    theirs, text = tmp_path / f"theirs{target.suffixes[0]}", json.dumps({"format_version": 1, "voltakit": "no"})
    if zipped:
        with zipfile.ZipFile(theirs, "w") as archive:
            archive.writestr("model/extra/config.json", text)
    else:
        theirs.write_text(text)
    before = theirs.read_bytes()
    with pytest.raises(voltakit.VoltakitError, match="did not write it"):
        voltakit.export(table_run.run, format=target.name, out=theirs)
    assert theirs.read_bytes() == before


def test_a_tilde_is_the_home_folder_in_every_path(table_run, table, tmp_path, monkeypatch):
    shutil.copytree(table_run.run, tmp_path / "home" / "run")
    shutil.copy(table, tmp_path / "home" / "rows.csv")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    assert voltakit.export("~/run", out="~/m.pt", format="torchscript").path == tmp_path / "home" / "m.pt"
    assert len(voltakit.predict("~/m.pt", "~/rows.csv")) == 600
    with pytest.raises(voltakit.VoltakitError, match="never overwrites"):
        voltakit.train("~/rows.csv", label="kind", out="~/run")
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


def test_a_held_out_photo_that_no_longer_decodes_is_not_calibrated_on(
    photo_run, tmp_path, monkeypatch, empty_cache, caplog
):
    def decode(path, *rest, decode=images.decode_image, **options):
        if not broken or path in broken:
            broken.add(path)
            raise UnreadableImageError(f"{path} is damaged")
        return decode(path, *rest, **options)

    broken = set()
    monkeypatch.setattr(images, "decode_image", decode)
    result = voltakit.export(photo_run.run, format="torchscript", out=tmp_path / "model.pt")
    assert result.metadata.calibration["rows"] == photo_run.rows["fit"] - len(broken) < photo_run.rows["fit"]
    assert "is damaged" in caplog.text


def test_fingerprints_know_their_photos_and_no_others_in_under_four_bytes_each():
    known, others = np.frombuffer(np.random.default_rng(0).bytes(16 * 200_000), "S16").reshape(2, -1)
    fingerprints = Fingerprints.of_photos(known)
    assert fingerprints.recognise(known).all()
    assert not fingerprints.recognise(others).any()
    assert len(fingerprints.packed) * 3 / 4 < 4 * len(known)


@pytest.mark.parametrize(
    "change", [{"classes": "abc"}, {"thresholds": {}}, {"format_version": 0}, {"calibration": None}]
)
def test_damaged_metadata_is_refused_when_it_is_read(table_onnx, change):
    stored = json.loads(TARGETS["onnx"].stored_metadata(table_onnx))
    with pytest.raises(voltakit.VoltakitError, match="damaged"):
        Metadata.from_json(json.dumps(stored | change), table_onnx)
