"""Table models as people use them: with gaps, private values, columns that give the label away, and data in memory."""

import csv
import errno
import json
import os
import re
import signal
import subprocess
import sys
import time

import numpy as np
import onnx
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from answers import assert_same, golden
from samples import run_cli

import voltakit
from voltakit.data.tables.spreadsheet import write_csv
from voltakit.run.leaks import warn_of_leaks
from voltakit.run.planning import make_plan, open_sources
from voltakit.targets.registry import open_model

TOP_INCOME = 987_654.0


def customers(rows, seed):
    """`size` alone decides the label. `sparse` is often missing, and two rows have a rare month."""
    rng = np.random.default_rng(seed)
    size = rng.normal(50, 10, rows).round(3)
    return pd.DataFrame(
        {
            "email": [f"user{number % 90}@mail.example" for number in range(rows)],
            "created_at": 1_700_000_000 + 30_000_000 * seed + 1000 * np.arange(rows),
            "size": size,
            "income": np.append(rng.uniform(1e4, 9e4, rows - 1).round(2), TOP_INCOME),
            "other": rng.normal(size=rows).round(3),
            "sparse": np.where(rng.random(rows) < 0.2, np.nan, rng.normal(size=rows).round(3)),
            "month": np.append(rng.choice(["may", "june"], rows - 2), ["Whitsun", "Whitsun"]),
            "label": np.where(size > 50, "big", "small"),
        }
    )


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Trained from memory, so that `export` has only the run to find the rows in."""
    folder = tmp_path_factory.mktemp("customers")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("voltakit.data.splits.TEN_FOLDS_BELOW", 0)
        run = voltakit.train(customers(800, seed=0), out=folder / "runs" / "run").run
    return voltakit.export(run, kit="python", out=run / "model.onnx").path


def test_a_gap_that_matters_makes_the_row_unknown_and_is_named(model):
    rows = customers(200, seed=1)
    assert np.mean([answer.is_unknown for answer in voltakit.predict(model, rows)]) < 0.12  # a year later, too
    for blanked, named in ((["size"], "size"), (["size", "income", "other", "sparse", "month"], "size")):
        answers = voltakit.predict(model, rows.assign(**dict.fromkeys(blanked, np.nan))[:-1])
        assert {(answer.is_unknown, answer.unknown_column) for answer in answers} == {(True, named)}
    (far,) = voltakit.predict(model, rows[:1].assign(other=99))
    assert (far.is_unknown, far.unknown_column) == (True, "other")


@pytest.mark.parametrize("column", ["other", "sparse"])
def test_a_gap_that_does_not_matter_is_answered_and_calibrated(model, column):
    rows = customers(1000, seed=2)
    outputs = voltakit.Predictor(model)(rows.assign(**{column: np.nan}))
    known, right = ~outputs.is_unknown, outputs.label == (rows["label"] == "small")
    assert known.mean() > 0.85
    assert outputs.confidence[known].mean() == pytest.approx(right[known].mean(), abs=0.03)


def test_columns_that_stand_in_for_one_another_cannot_all_be_missing(tmp_path, few_folds):
    rng, labels = np.random.default_rng(0), np.arange(400) % 2
    features = (rng.normal(size=(400, 30)) + 3 * labels[:, None]).astype(np.float32)
    run = voltakit.train((features, labels), method="temperature", out=tmp_path / "run").run
    model = voltakit.export(run, format="torchscript").path
    answered = {}
    for blanked in (1, 10, 20, 25, 29, 30):
        answers = voltakit.predict(model, np.where(np.arange(30) < blanked, np.nan, features))
        known = [
            int(answer.label) == label for answer, label in zip(answers, labels, strict=True) if not answer.is_unknown
        ]
        assert known.count(False) <= 0.01 * len(known)
        answered[blanked] = len(known)
    assert answered[1] > 300
    assert answered[29] == answered[30] == 0


def test_no_personal_value_is_in_the_file_or_its_kit(model):
    content = b"".join(path.read_bytes() for path in (model, model.with_name("golden-input.json")))
    content = re.sub(rb'": 0\.\d{12,}', b"", content)  # a measured share, such as 5 / 324, may hold any digits
    assert not re.findall(rb"mail\.example|Whitsun|987654", content)
    stored = np.concatenate([onnx.numpy_helper.to_array(each).ravel() for each in onnx.load(model).graph.initializer])
    assert not np.isin(customers(800, seed=0)["income"].to_numpy(np.float32), stored).any()
    limits = dict(
        zip(
            (each.name for each in voltakit.Predictor(model).metadata.columns),
            voltakit.Predictor(model).metadata.column_limits,
            strict=True,
        )
    )
    assert limits["income"]["high"] == 1_000_000


def test_predict_and_the_kit_give_the_golden_answers_however_a_category_is_spelled(model):
    rows = json.loads(model.with_name("golden-input.json").read_text())
    assert rows[-1]["month"] == f" {rows[0]['month'].upper()} "
    assert_same([vars(answer) for answer in voltakit.predict(model, pd.DataFrame(rows))], golden(model.parent))
    command = [sys.executable, "classify.py", model, "golden-input.json"]
    printed = subprocess.run(command, cwd=model.parent, capture_output=True, text=True, check=True).stdout
    assert_same(list(map(json.loads, printed.splitlines())), golden(model.parent))


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas, lambda rows: rows.to_dict("list")])
def test_any_table_in_memory_gives_what_its_file_gives(model, convert, tmp_path):
    (rows := customers(50, seed=3)).to_csv(tmp_path / "rows.csv", index=False)
    wanted = [answer.probabilities for answer in voltakit.predict(model, tmp_path / "rows.csv")]
    assert [answer.probabilities for answer in voltakit.predict(model, convert(rows))] == wanted
    assert voltakit.Predictor(model)(convert(rows)).probabilities[:, 0].tolist() == [each["big"] for each in wanted]


def test_bench_takes_a_table_in_memory_and_finds_the_test_rows_of_one(model):
    quick = {"seconds": 0.01, "batch_sizes": [1]}
    given = voltakit.bench(model, data=customers(100, seed=4), ood=customers(50, seed=5).assign(other=99), **quick)
    assert (given.measurements[0].quality.rows, given.measurements[0].figures()["caught"]) == (100, 1)
    assert voltakit.bench(model, **quick).measurements[0].quality.rows == pytest.approx(0.15 * 800, abs=2)


def test_ids_are_copied_as_written_and_an_edited_csv_is_never_replaced(model, tmp_path):
    rows = customers(3, seed=6).assign(key=["007", "=1+1", "12345678901234567890"], size=[40, np.nan, 60])
    rows.to_csv(tmp_path / "rows.csv", index=False)
    words = ["predict", model, "rows.csv", "--id", "key", "--id", "label", "--csv", "out.csv"]
    printed = list(map(json.loads, run_cli(*words, "--json", cwd=tmp_path).stdout.splitlines()))
    assert [(each["key"], each["input_label"]) for each in printed] == list(
        zip(rows["key"], rows["label"], strict=True)
    )
    assert run_cli(*words, cwd=tmp_path).returncode == 0  # untouched, so it may be replaced
    written = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [each["key"] for each in written] == ["007", "'=1+1", "12345678901234567890"]
    assert written[1]["unknown_column"] == printed[1]["unknown_column"] == "size"

    edited = (tmp_path / "out.csv").read_bytes().replace(b"\r\n", b",checked\r\n")
    (tmp_path / "out.csv").write_bytes(edited)
    assert "edited since" in run_cli(*words, cwd=tmp_path).stderr
    assert (tmp_path / "out.csv").read_bytes() == edited


def test_only_a_column_that_gives_the_label_away_is_warned_of(caplog):
    rng = np.random.default_rng(0)
    labels = np.sort(rng.choice(3, 600, p=[0.8, 0.15, 0.05]))
    columns = {
        "strong": labels + rng.normal(0, 0.3, 600),
        "coin": rng.integers(0, 2, 600),
        "code": np.array(["a", "d", "b", "e", "c", "f"])[2 * labels + rng.integers(0, 2, 600)],
        "refund": labels + rng.random(600),
    }
    twice = pd.concat([pd.DataFrame(columns | {"label": labels})] * 2)
    warn_of_leaks(make_plan(open_sources(twice, None, None, None), None, 0))
    assert "read off 'code', 'refund' alone" in caplog.text


def test_control_characters_do_not_reach_a_csv(tmp_path):
    write_csv(tmp_path / "out.csv", ["p(\x1b[31mred)"], [["bell\a\x00"]])
    assert (tmp_path / "out.csv").read_text().split() == ["p(\\x1b[31mred)", "bell\\x07\\x00"]


def test_a_full_disk_is_an_error_of_ours_in_python_too(model, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(voltakit.VoltakitError, match="no room to write"):
        voltakit.export(model.parent, format="torchscript", out=tmp_path / "model.pt")


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_a_signal_while_a_table_loads_leaves_nothing_and_no_traceback(model, tmp_path, number, status):
    header, *lines = customers(1000, seed=7).to_csv(index=False).splitlines()
    (tmp_path / "rows.csv").write_text("\n".join([header, *lines * 500]))
    (scratch := tmp_path / "scratch").mkdir()
    command = [sys.executable, "-X", "importtime", "-m", "voltakit", "predict", model, tmp_path / "rows.csv"]
    with subprocess.Popen(
        command,
        env=os.environ | {"TMPDIR": str(scratch)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as child:
        next(line for line in child.stderr if b"voltakit.data.tables.read" in line)
        time.sleep(0.15)
        child.send_signal(number)
        assert b"Traceback" not in child.stderr.read()
    assert child.returncode == status
    assert not list(scratch.glob("voltakit-*"))


def test_stray_gaps_in_training_leave_answers_honest_and_unknown_switched_on(tmp_path, few_folds):
    rng = np.random.default_rng(0)
    whole = rng.normal(size=(2800, 5)).astype(np.float32)
    labels, holed = (
        (whole[:, 0] + whole[:, 1] > 0).astype(int),
        np.where(rng.random(whole.shape) < 0.015, np.nan, whole),
    )
    holed[0, 4] = -np.finfo(np.float32).max  # how rasters mark no data
    run = voltakit.train((holed[:800], labels[:800]), keep=0.99, out=tmp_path / "run").run
    model = open_model(voltakit.export(run, format="torchscript").path)
    blanked = model(np.where(np.arange(5) == 1, np.nan, whole[800:]))
    assert (known := ~blanked.is_unknown).mean() > 0.5
    assert blanked.confidence[known].mean() == pytest.approx((blanked.label == labels[800:])[known].mean(), abs=0.05)
    assert model(whole[800:] + np.array([30, 0, 0, 0, 0])).is_unknown.all()
