"""What users stored with a released version must keep opening. Never regenerate these files: add a folder.

Each holds small runs made from `samples.write_table(rows=120)`, one for each network, with what they said then.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from samples import write_table

import voltakit
from voltakit.workflows.runs import Run
from voltakit.workflows.trained import Trained

RELEASED = Path(__file__).parent / "released"


@pytest.mark.parametrize("folder", sorted(RELEASED.glob("format-*/*/")), ids=lambda folder: folder.name)
def test_a_released_run_still_gives_its_logits(folder):
    then = json.loads((folder / "then.json").read_text())
    readout = Trained.load(Run.open(folder)).heads.shipped.read(np.array(then["rows"], np.float32))
    np.testing.assert_allclose(readout.logits, then["logits"], atol=1e-4)
    np.testing.assert_allclose(readout.signals, then["signals"], rtol=1e-3, atol=1e-4)


def test_a_released_run_exports_what_its_released_file_says(tmp_path):
    folder, data = RELEASED / "format-1" / "volta", write_table(tmp_path / "plants.csv", rows=120)
    run = tmp_path / "run"
    run.mkdir()
    for file in folder.iterdir():
        (run / file.name).write_bytes(file.read_bytes())
    old, new = (voltakit.predict(path, data) for path in (folder / "model.onnx", voltakit.export(run, data=data).path))
    assert [answer.confidence for answer in new] == pytest.approx([answer.confidence for answer in old], abs=1e-3)
    assert [answer.is_unknown for answer in new] == [answer.is_unknown for answer in old]
