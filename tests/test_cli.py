"""The commands, as a user types them."""

import csv
import errno
import json
import logging
import shlex
import shutil
import sys

import pytest
from samples import RELEASED, run_cli

import voltakit
from voltakit.cli.app import main


def imported(finished):
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in finished.stderr.splitlines()}


def test_each_command_suggests_a_next_one_that_works(backbone, tmp_path):
    words = ["train", "--backbone", backbone["backbone"], "--weights", backbone["weights"]]
    for following in ("export", "bench", "predict"):
        finished = run_cli(*words, cwd=tmp_path)
        assert finished.returncode == 0, finished.stderr
        assert "Warning" not in finished.stderr
        words = shlex.split(finished.stderr.splitlines()[-1].removeprefix("Next: voltakit"))
        assert words[0] == following
    assert "held-out classes: AUROC" in finished.stdout


def test_help_predict_and_bench_never_import_torch(photo_onnx, photos):
    for words in (["--help"], ["predict", photo_onnx, photos / "red"], ["bench", photo_onnx, "--seconds", "0.01"]):
        finished = run_cli(*words, python_options=["-X", "importtime"])
        assert finished.returncode == 0
        assert "typer" in imported(finished)
        assert not {"torch", "timm", "onnx"} & imported(finished)


def test_predict_answers_the_rest_when_one_file_is_bad(photo_onnx, photos, tmp_path):
    (tmp_path / "bad.jpg").write_text("not a photo")
    inputs = [photos / "red" / "0-0.png", tmp_path / "bad.jpg", tmp_path / "gone.jpg", photos / "blue" / "0-0.png"]
    finished = run_cli("predict", photo_onnx, *inputs, "--json")
    answers = [json.loads(line) for line in finished.stdout.splitlines()]
    assert finished.returncode == 1
    assert [answer["input"] for answer in answers] == list(map(str, inputs))
    assert [answer.get("label") for answer in answers] == ["red", None, None, "blue"]
    assert list(answers[0]) == [
        "input",
        "label",
        "confidence",
        "probabilities",
        "ood_score",
        "is_unknown",
        "prediction_set",
        "is_accepted",
    ]
    assert answers[0]["probabilities"]["red"] == answers[0]["confidence"]
    assert finished.stderr.count("Error:") == 2


def test_names_stay_text_in_the_terminal_and_in_csv(photo_onnx, photos, tmp_path):
    names = ["[bold]x\x1b[31m.png", "=1+1.png"]
    for name in names:
        shutil.copy(photos / "red" / "0-0.png", tmp_path / name)
    assert run_cli("predict", photo_onnx, *names, cwd=tmp_path).stdout.startswith("[bold]x\\x1b[31m.png  red")
    run_cli("predict", photo_onnx, *names, "--csv", "out.csv", cwd=tmp_path)
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert (rows[1]["input"], rows[1]["label"], rows[1]["p(red)"]) == ("'=1+1.png", "red", rows[1]["confidence"])


def test_columns_are_matched_by_name_at_prediction(table_onnx, tmp_path):
    (tmp_path / "clean.csv").write_text("height,mass,soil,width\n12.5,2.5,loam,2.1\n9.5,1.5,,0.1\n")
    (tmp_path / "saved.csv").write_text("WIDTH;note;Soil;mass;height\n2,1;x;loam;2,5;12,5\n0,1;y;peat;1,5;9,5\n")
    clean, saved = (voltakit.predict(table_onnx, tmp_path / name) for name in ("clean.csv", "saved.csv"))
    assert [answer.probabilities for answer in clean] == [answer.probabilities for answer in saved]
    assert [answer.label for answer in clean] == ["moss", "fern"]


def fails(words, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["voltakit", *map(str, words)])
    for name in ("handlers", "propagate", "level"):  # so that what `main` sets is put back
        monkeypatch.setattr(logging.getLogger("voltakit"), name, getattr(logging.getLogger("voltakit"), name))
    with pytest.raises(SystemExit) as leaving:
        main()
    assert leaving.value.code
    return capsys.readouterr().err


def test_mistakes_get_one_line(table, table_onnx, photos, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for words, cause in [
        (["export"], "voltakit train"),
        (["train", "nowhere"], "does not exist"),
        (["train", table, "--label", "kinds"], "'kind'"),
        (["train", table, "--keep", "95"], "between 0 and 1"),
        (["train", table, "--method", "best"], "Choose from"),
        (["predict", table_onnx, photos], "takes a table"),
        (["predict", table_onnx, table, "--csv", table], "voltakit did not write it"),
        (["predict", table_onnx, "--csv", photos / "red" / "0-0.png", table], "ends in .csv"),
    ]:
        (line,) = fails(words, monkeypatch, capsys).splitlines()
        assert line.startswith("Error: ")
        assert cause in line


@pytest.mark.parametrize(
    ("fault", "message"),
    [(OSError(errno.ENOSPC, "No space left on device"), "Free some space"), (KeyboardInterrupt(), "Interrupted")],
)
def test_a_full_disk_or_ctrl_c_leaves_the_earlier_export(table_run, tmp_path, monkeypatch, capsys, fault, message):
    def fail(_):
        raise fault

    (tmp_path / "model.pt").write_bytes(earlier := (RELEASED / "photos" / "model.pt").read_bytes())
    monkeypatch.setattr("os.fsync", fail)
    words = ["export", table_run.run, "--format", "torchscript", "--out", tmp_path / "model.pt"]
    (line,) = fails(words, monkeypatch, capsys).strip().splitlines()
    assert message in line
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [earlier]


def test_clearing_the_cache_removes_only_ours(empty_cache):
    for folder in ("voltakit-features", "datasets"):
        (empty_cache / folder).mkdir(parents=True)
        (empty_cache / folder / "file").write_bytes(bytes(2_000_000))
    assert "2.0 MB" in run_cli("cache").stdout
    run_cli("cache", "--clear")
    assert [path.name for path in empty_cache.iterdir()] == ["datasets"]


def test_doctor_starts_the_cpu_provider():
    found = voltakit.doctor()
    assert found.providers["cpu"] == "works"
    assert not found.problems
