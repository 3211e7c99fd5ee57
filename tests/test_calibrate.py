"""`calibrate` from end to end: wrapping a graph or a module, and fitting a voltakit file again."""

import shutil
import sys

import numpy as np
import onnx
import onnxruntime as ort
import pytest
import torch
from foreign_models import MEAN, SIDE, STD, classifier, node, reference, softmax, weights
from PIL import Image
from samples import COLOURS, run_cli, write_photos, write_table
from torch import nn

import voltakit
from voltakit import VoltakitError
from voltakit.calibration.evidence import Evidence
from voltakit.data.load import load_dataset
from voltakit.data.splits import WITH_DISTANCES, Role, split_rows
from voltakit.foreign.classes import name_classes, near_chance, warn_of_mix_ups
from voltakit.foreign.head import WrappedHead
from voltakit.foreign.options import Choices, WrapOptions
from voltakit.foreign.stated import Stated
from voltakit.foreign.taps import Tapped
from voltakit.model.preprocessing import Preprocessing
from voltakit.model.specs import InputSpec
from voltakit.runtime.contract import CONTRACT
from voltakit.targets.registry import open_model

SHARPNESS = 12  # the calibrated sharpness is about 1


def patches(rows, seed, spread=55):
    """Overlapping classes of small images, and their labels."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, 3, rows)
    colours = np.array(list(COLOURS.values()))[labels] + rng.normal(0, spread, (rows, 3))
    return (colours[:, None, None] + rng.normal(0, 8, (rows, SIDE, SIDE, 3))).clip(0, 255).astype(np.uint8), labels


def write_patches(path, rows, seed, **options):
    images, labels = patches(rows, seed, **options)
    np.savez(path, images=images, labels=np.array(list(COLOURS))[labels])
    return path


def their_labels(images):
    return reference(((images / 255 - MEAN) / STD).transpose(0, 3, 1, 2))[0].argmax(1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calibrate")
    onnx.save(classifier(sharpness=SHARPNESS, opset=13, batch=1, nhwc=True, ending=softmax()), folder / "theirs.onnx")
    write_patches(folder / "held.npz", 3000, seed=0)
    return folder


@pytest.fixture(scope="module")
def wrapped(folder):
    return voltakit.calibrate(folder / "theirs.onnx", folder / "held.npz", out=folder / "wrapped.onnx", coverage=0.95)


def test_an_overconfident_model_keeps_its_labels_and_its_promises_on_new_data(wrapped):
    assert wrapped.before.ece > 3 * wrapped.before.ece_floor_p95
    assert wrapped.after.ece < wrapped.after.ece_floor_p95
    assert wrapped.after.nll < wrapped.before.nll / 2
    assert wrapped.metadata.calibration["guarantee"] == "exact"
    assert sum(wrapped.rows.values()) == 3000

    images, labels = patches(4000, seed=1)
    model = voltakit.Predictor(wrapped.path)
    outputs = model(images)
    np.testing.assert_array_equal(outputs.label, their_labels(images))
    assert outputs.confidence.mean() == pytest.approx((outputs.label == labels).mean(), abs=0.04)
    assert (outputs.label == labels).mean() < 0.85  # so the label alone is far from the coverage
    assert outputs.prediction_set[np.arange(4000), labels].mean() == pytest.approx(0.95, abs=0.025)
    assert outputs.is_unknown.mean() == pytest.approx(0.05, abs=0.025)
    static = 255 * np.random.default_rng(0).integers(0, 2, (50, SIDE, SIDE, 3), np.uint8)
    assert model(static).is_unknown.mean() > 0.9


def test_the_wrapped_file_keeps_the_contract_of_an_exported_one(wrapped):
    content = wrapped.path.read_bytes()
    model = onnx.load_from_string(content)
    onnx.checker.check_model(model, full_check=True)
    assert (model.ir_version, [(entry.domain, entry.version) for entry in model.opset_import]) == (10, [("", 18)])
    assert {*CONTRACT.readout, *CONTRACT.inner} <= {name for step in model.graph.node for name in step.output}
    assert set(CONTRACT.constants) <= {tensor.name for tensor in model.graph.initializer}
    assert not [text for text in ("someone", sys.prefix, str(wrapped.path.parent)) if text.encode() in content]
    session = ort.InferenceSession(content, providers=["CPUExecutionProvider"])
    for shape in [(1, 1, 1), (2, 90, 41), (7, 17, 300)]:
        assert session.run(["probabilities"], {"image": np.zeros((*shape, 3), np.uint8)})[0].shape == (shape[0], 3)


def test_refitting_follows_drift_without_torch(wrapped, tmp_path):
    data, out = write_patches(tmp_path / "drifted.npz", 2000, seed=2, spread=90), tmp_path / "again.onnx"
    done = run_cli("calibrate", wrapped.path, data, "--out", out, "--keep", 0.8, python_options=["-X", "importtime"])
    assert done.returncode == 0, done.stderr
    assert " torch\n" not in done.stderr
    assert all(word in done.stdout for word in ("Before", "ECE", "NLL", "Coverage", "False unknowns"))

    images, labels = patches(4000, seed=3, spread=90)
    old, model = voltakit.Predictor(wrapped.path)(images), voltakit.Predictor(out)
    new = model(images)
    np.testing.assert_array_equal(new.label, old.label)
    assert old.prediction_set[np.arange(4000), labels].mean() < 0.88
    assert new.prediction_set[np.arange(4000), labels].mean() == pytest.approx(0.95, abs=0.025)
    assert new.is_unknown.mean() == pytest.approx(0.2, abs=0.04)
    assert model.metadata.temperature > wrapped.metadata.temperature
    kept = voltakit.calibrate(out, data, out=tmp_path / "third.onnx").metadata
    assert (kept.calibration["keep"], kept.fitted_on.weights) == (0.8, wrapped.metadata.fitted_on.weights)


def test_refitting_leaves_out_the_rows_that_the_distances_were_fitted_on(wrapped, folder, tmp_path):
    again = voltakit.calibrate(wrapped.path, folder / "held.npz", out=tmp_path / "again.onnx")
    assert sum(again.rows.values()) == 3000 - wrapped.rows["distance"]


def test_an_exported_table_is_refitted_and_bench_stays_honest(table_onnx, table, tmp_path):
    old = voltakit.Predictor(table_onnx).metadata
    new = write_table(tmp_path / "new.csv", 3000, seed=5)
    fresh = voltakit.calibrate(table_onnx, new, out=tmp_path / "a.onnx", coverage=0.98)
    assert fresh.metadata.run_id == old.run_id
    assert fresh.metadata.thresholds != old.thresholds
    assert fresh.after.accuracy < 0.93
    assert fresh.after.coverage == pytest.approx(0.98, abs=0.015)
    # Of the training table only the run's test rows are unseen, and once fitted on they test nothing.
    reused = voltakit.calibrate(table_onnx, table, out=tmp_path / "a.onnx")
    assert reused.rows["thresholds"] + reused.rows["test"] < 0.2 * 600
    assert reused.metadata.fitted_on.test_rows
    assert not fresh.metadata.fitted_on.test_rows
    assert reused.metadata.calibration["guarantee"] == "approximate"


def test_some_classes_of_a_large_model_with_a_bad_photo_and_no_embedding(tmp_path, caplog):
    options = {
        "spare_classes": 997,
        "opset": 20,
        "middle": [node("Gelu", ["pooled"], ["embedding"], approximate="tanh")],
    }
    onnx.save(classifier(**options, ending=[node("Softplus", ["logits"], ["scores"])]), tmp_path / "large.onnx")
    photos = write_photos(tmp_path / "photos", per_class=15)
    (photos / "red" / "broken.png").write_text("not a photo")
    (tmp_path / "names.txt").write_text("\n".join([*COLOURS, *(f"other, {number}" for number in range(997))]))
    with pytest.raises(VoltakitError, match="1,000 classes, and the data has 3"):
        voltakit.calibrate(tmp_path / "large.onnx", photos, out=tmp_path / "out.onnx")
    result = voltakit.calibrate(
        tmp_path / "large.onnx", photos, out=tmp_path / "out.onnx", classes=tmp_path / "names.txt", crop=0.875
    )
    assert "broken.png" in caplog.text
    assert result.rows["thresholds"] + result.rows["test"] == 45
    assert result.metadata.backbone["embedding"] == 0
    assert result.metadata.backbone["operator_sets"] == {"ai.onnx": onnx.load(result.path).opset_import[0].version}
    assert [answer.label for answer in voltakit.predict(result.path, [photos / "blue" / "0-0.png"])] == ["blue"]


def their_module():
    arrays = {name: torch.from_numpy(array) for name, array in weights(SHARPNESS).items()}
    layers = [nn.Conv2d(3, 16, 1, bias=False), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout()]
    module = nn.Sequential(*layers, nn.Linear(16, 3), nn.Softmax(1))
    module.load_state_dict({"0.weight": arrays["kernel"], "5.weight": arrays["matrix"].T, "5.bias": arrays["bias"]})
    return module


@pytest.mark.parametrize("name", ["module.pt", "module.onnx"])
def test_a_module_gives_what_its_graph_gives(name, wrapped, folder, tmp_path):
    module = their_module()
    result = voltakit.calibrate(module, folder / "held.npz", out=tmp_path / name, size=SIDE)
    assert module.training
    images = np.concatenate([patches(9, seed=4)[0]] * 2, axis=2)
    found, wanted = open_model(result.path)(images), open_model(wrapped.path)(images)
    np.testing.assert_allclose(found.probabilities, wanted.probabilities, atol=1e-3)
    np.testing.assert_allclose(found.ood_score, wanted.ood_score, atol=1e-2)


def test_no_file_is_left_near_chance_or_with_changed_labels(folder, tmp_path, monkeypatch):
    def attempt(**options):
        voltakit.calibrate(their_module(), data, out=tmp_path / "out" / "model.pt", size=SIDE, **options)

    data = write_patches(tmp_path / "few.npz", 200, seed=0, spread=20)
    with pytest.raises(VoltakitError, match=r"near chance.*order of --classes"):
        attempt(classes="red,blue,green")
    with pytest.raises(VoltakitError, match=r"near chance.*--mean"):
        attempt(mean=[0, 1, 1], std=0.1)

    def misread(self, pixels, tap=Tapped.tap):
        return tap(self, pixels + torch.tensor([2.0, 0, 0]).view(1, 3, 1, 1))

    monkeypatch.setattr(Tapped, "tap", misread)
    with pytest.raises(VoltakitError, match="changed the model's label"):
        attempt(mean=MEAN, std=STD, bgr=False, crop=1)
    assert not list((tmp_path / "out").iterdir())


def test_nothing_of_the_users_is_replaced(wrapped, folder, tmp_path):
    theirs = shutil.copy(folder / "theirs.onnx", tmp_path / "theirs.onnx")
    (tmp_path / "link.onnx").symlink_to(theirs)
    for model, out, message in [
        (theirs, theirs, "would replace the model"),
        (theirs, tmp_path / "link.onnx", "would replace the model"),
        (wrapped.path, wrapped.path, "would replace the model"),
        (wrapped.path, theirs, "did not write it"),
        (theirs, folder / "held.npz", "end in .onnx"),
    ]:
        with pytest.raises(VoltakitError, match=message):
            voltakit.calibrate(model, folder / "held.npz", out=out)
    assert theirs.read_bytes() == (folder / "theirs.onnx").read_bytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mean": [124, 116, 104]}, "by 255"),
        ({"std": [0.5, 0.5]}, "one for each channel"),
        ({"crop": 224}, "--crop is a share"),
        ({"keep": 95}, "--keep is a share"),
        ({"classes": "missing.txt"}, "Cannot read class names"),
        ({"output": "nothing"}, "Choose from: probabilities"),
    ],
)
def test_a_bad_option_is_explained(options, message, folder, tmp_path):
    with pytest.raises(VoltakitError, match=message):
        voltakit.calibrate(folder / "theirs.onnx", folder / "held.npz", out=tmp_path / "out.onnx", **options)


@pytest.mark.parametrize(
    ("spec", "crop", "box"),
    [
        (InputSpec(16, 16), 0.8, (36, 12, 132, 108)),
        (InputSpec(16, 16, channels_last=True, dtype="uint8"), None, (0, 0, 168, 120)),
        (InputSpec(10, 20, channels=1), 1.0, (0, 18, 168, 102)),
    ],
)
def test_preprocessing_matches_pillow(spec, crop, box):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (10, 14, 3), np.uint8)).resize((168, 120))
    wanted = image.crop(box).resize((spec.width, spec.height), Image.Resampling.BILINEAR)
    wanted = np.array(wanted.convert("L"))[..., None] if spec.channels == 1 else np.array(wanted)[..., ::-1]
    choices = Choices(spec, WrapOptions(0, 1 / 255, crop=crop, bgr=True), Stated())
    spec = choices.spec(choices.default)
    found = Preprocessing(spec)(torch.tensor(np.array(image))[None])
    assert list(found.shape) == spec.shape(1)
    np.testing.assert_allclose(found[0].float() if spec.channels_last else found[0].permute(1, 2, 0), wanted, atol=1.5)


@pytest.mark.parametrize("rows", [60, 900, 5000])
def test_copies_share_a_role_and_the_figures_have_rows_of_their_own(rows):
    units = np.random.default_rng(rows).integers(0, rows, rows)
    split = split_rows(units % 5, units, None, 0, WITH_DISTANCES)
    assert len(np.unique(np.column_stack([units, split.roles, split.folds]), axis=0)) == len(np.unique(units))
    assert (split.roles == Role.TEST).mean() == pytest.approx(0.25, abs=0.08)
    assert not np.intersect1d(split.held_out(), split.rows(Role.TEST)).size
    assert (split.fold_count == 0) == (rows == 5000)


def test_cross_fitted_distances_are_like_those_of_new_rows():
    rng = np.random.default_rng(0)
    features, labels = rng.normal(size=(200, 2 + 256)).astype(np.float32), rng.integers(0, 2, 200)
    split = split_rows(labels, np.arange(200), None, 0, WITH_DISTANCES)
    fitting, tested = split.rows(Role.FIT), split.rows(Role.TEST)
    heads = [
        WrappedHead(2, 258).fitted(features[rows], labels[rows], len(fitting)).read for rows in split.fitting_rows()
    ]
    new = heads[0](features[tested]).signals[:, 1].mean()
    evidence = Evidence.gather(heads, features, labels, np.arange(200), split)
    assert evidence.readout.signals[:, 1].mean() == pytest.approx(new, abs=0.1)
    assert heads[0](features[fitting]).signals[:, 1].mean() < new - 0.5


def test_one_logit_is_the_log_odds_of_the_second_class():
    odds = np.array([[-3], [0.5]], np.float32)
    probabilities = torch.from_numpy(WrappedHead(1, 1).read(odds).logits).softmax(1)
    np.testing.assert_allclose(probabilities[:, 1:], 1 / (1 + np.exp(-odds)), rtol=1e-5)


def test_chance_allows_for_rare_classes_and_a_swapped_pair_is_named(caplog):
    labels = np.repeat([0, 1], [290, 10])
    assert "96.7% of the rows, near chance" in near_chance(np.zeros(300, int), labels)
    assert near_chance(np.repeat([0, 1], [295, 5]), labels) is None
    rng = np.random.default_rng(0)
    assert np.mean([near_chance(*rng.integers(0, 3, (2, 40))) is None for _ in range(400)]) < 0.05

    labels = np.repeat(np.arange(5), 20)
    warn_of_mix_ups(np.array([1, 0, 2, 4, 4])[labels], labels, "abcde")
    assert "'a as b', 'b as a'. Check" in caplog.text


def test_class_names_follow_the_models_order(tmp_path):
    for name in ("1", "2", "10"):
        (tmp_path / "photos" / name).mkdir(parents=True)
        Image.new("RGB", (4, 4)).save(tmp_path / "photos" / name / "a.png")
    dataset = load_dataset(tmp_path / "photos")
    assert name_classes(None, dataset, 3) == ("1", "10", "2")
    packed = shutil.make_archive(str(tmp_path / "packed"), "zip", tmp_path / "photos")
    assert name_classes(None, load_dataset(packed), 3) == ("1", "10", "2")
    (tmp_path / "config.json").write_text('{"id2label": {"2": "crane", "0": "crane", "1": "cat"}}')
    assert name_classes(str(tmp_path / "config.json"), dataset, 3) == ("crane (0)", "cat", "crane (2)")
