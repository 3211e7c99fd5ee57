"""`calibrate` on table models, in the shapes that skl2onnx and onnxmltools give them."""

import csv

import numpy as np
import onnx
import pytest
from foreign_models import assembled, light_meter, ml_node, node
from onnx import TensorProto, numpy_helper

import voltakit
from voltakit import VoltakitError
from voltakit.data.reading import Reading
from voltakit.data.splits import Role
from voltakit.workflows import calibrate as workflow

FLOAT, DOUBLE, INT64, STRING = TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.INT64, TensorProto.STRING
SOILS = ["sand", "clay", "loam"]  # in the model's order, which is not the sorted one


def points(rows, seed, names=("low", "high")):
    """The log odds of the second class are 2u − 4v."""
    rng = np.random.default_rng(seed)
    u, v = rng.normal(size=(2, rows)).astype(np.float32)
    return {"u": u, "v": v, "label": np.array(names)[(rng.logistic(size=rows) < 2 * u - 4 * v).astype(int)]}


def written(path, columns):
    with path.open("w", newline="") as stream:
        csv.writer(stream).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return path


def classified(operator, source, labels, zipped=True, **attributes):
    """The nodes and outputs of an ai.onnx.ml classifier."""
    kind = STRING if isinstance(labels[0], str) else INT64
    key = "strings" if kind == STRING else "int64s"
    own = {f"classlabels_{'ints' if (operator, kind) == ('LinearClassifier', INT64) else key}": labels}
    nodes = [ml_node(operator, [source], ["label", "p"], **own, **attributes)]
    if not zipped:
        return nodes, {"label": (kind, [None]), "p": (FLOAT, [None, 2])}
    nodes.append(ml_node("ZipMap", ["p"], ["zipped"], **{f"classlabels_{key}": labels}))
    return nodes, {"label": (kind, [None]), "zipped": kind}


def linear(labels=("low", "high"), batch=None, kind=FLOAT, zipped=True, opset=None, **entries):
    """Five times too sure, behind a scaler."""
    weights = {"coefficients": [-10.0, 20, 10, -20], "intercepts": [0.0, 0], "post_transform": "SOFTMAX"}
    nodes, outputs = classified("LinearClassifier", "scaled", labels, zipped, **weights)
    scaler = ml_node("Scaler", ["X"], ["scaled"], offset=[0.0, 0], scale=[0.5, 0.5])
    return assembled([scaler, *nodes], {"X": (kind, [batch, 2])}, outputs, opset=opset, **entries)


def stump(source, feature):
    """A tree that is certain: of `high` where that feature is at most 0 or missing, and else of `low`."""
    tree = {"nodes_treeids": [0] * 3, "nodes_nodeids": [0, 1, 2], "nodes_featureids": [feature, 0, 0]}
    tree |= {"nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"], "nodes_values": [0.0] * 3}
    tree |= {"nodes_truenodeids": [1, 0, 0], "nodes_falsenodeids": [2, 0, 0]}
    tree |= {"nodes_missing_value_tracks_true": [1, 0, 0], "class_treeids": [0] * 6}
    tree |= {"class_nodeids": [1, 1, 1, 2, 2, 2], "class_ids": [0, 1, 2] * 2, "class_weights": [0.0, 1, 0, 1, 0, 0]}
    return classified("TreeEnsembleClassifier", source, ["low", "high", "other"], **tree)


def network(batch):
    """As skl2onnx writes a model of doubles, with its batch baked in."""
    nodes = [
        node("Reshape", ["X", "shape"], ["rows"]),
        node("MatMul", ["rows", "matrix"], ["logits"]),
        node("Softmax", ["logits"], ["p"], axis=1),
        node("ArgMax", ["p"], ["best"], axis=1),
        ml_node("ArrayFeatureExtractor", ["classes", "best"], ["picked"]),
        node("Reshape", ["picked", "flat"], ["label"]),
        ml_node("ZipMap", ["p"], ["zipped"], classlabels_int64s=[7, 3]),
    ]
    arrays = {"shape": [batch, 2], "matrix": [[0.0, 2], [0, -4]], "classes": [7, 3], "flat": [-1]}
    return assembled(nodes, {"X": (DOUBLE, [batch, 2])}, {"label": (INT64, [batch]), "zipped": INT64}, arrays, 9)


def job_of(model, columns, folder, classes=None, **reading):
    """All of the wrapping but the tracing, which takes seconds."""
    onnx.save(model, path := folder / "theirs.onnx")
    data, options = written(folder / "rows.csv", columns), workflow.WrapOptions()
    return workflow._wrapping(path, data, classes, options, None, None, Reading(**reading), workflow.Policy(), 0, True)


def accuracy(job):
    return (job.before.label == job.plan.labels[job.plan.split.rows(Role.TEST)]).mean()


@pytest.fixture(scope="module")
def wrapped(tmp_path_factory):
    folder, columns = tmp_path_factory.mktemp("table"), points(3000, seed=0)
    columns["u"][:300] = np.nan  # twice the share that may be unknown
    onnx.save(linear(opset=9), folder / "theirs.onnx")
    data = written(folder / "held.csv", {"id": range(3000), **columns})
    return voltakit.calibrate(folder / "theirs.onnx", data, out=folder / "out.onnx", ignore=["id"]), columns


def test_a_table_model_keeps_its_labels_and_becomes_calibrated(wrapped, tmp_path):
    result, new = wrapped[0], points(4000, seed=1)
    assert result.before.ece > 3 * result.before.ece_floor_p95
    assert [column.name for column in result.metadata.columns] == ["u", "v"]
    outputs = voltakit.Predictor(result.path)(np.column_stack([new["u"], new["v"]]))
    np.testing.assert_array_equal(outputs.label, 2 * new["u"] > 4 * new["v"])
    assert outputs.confidence.mean() == pytest.approx((outputs.label == (new["label"] == "high")).mean(), abs=0.025)
    assert outputs.is_unknown.mean() == pytest.approx(0.05, abs=0.025)

    data = written(tmp_path / "new.csv", {"v": [-1, 1], "u": [0, 0]})
    assert [answer.label for answer in voltakit.predict(result.path, [data])] == ["high", "low"]


def test_far_rows_and_gaps_are_unknown_with_finite_probabilities(wrapped):
    rows = np.float32([[6, 0], [-500, 500], [1e38, 0], [np.inf, 0], [np.nan, 0], [0, np.nan], [np.nan] * 2, [0.5, 0]])
    outputs = voltakit.Predictor(wrapped[0].path)(rows)
    assert outputs.is_unknown.tolist() == [True] * 7 + [False]
    np.testing.assert_allclose(outputs.probabilities.sum(1), 1, atol=1e-5)


def test_no_rows_value_is_in_the_file(wrapped):
    result, columns = wrapped
    stored = [numpy_helper.to_array(tensor).ravel() for tensor in onnx.load(result.path).graph.initializer]
    assert not np.isin([columns["u"], columns["v"]], np.concatenate(stored).astype(np.float32)).any()
    assert result.metadata.fitted_on.weights.count == 1


def test_a_refit_keeps_gaps_unknown_and_refuses_labels_that_the_model_gets_wrong(wrapped, tmp_path):
    new = points(1000, seed=2)
    new["v"][:200] = np.nan
    again = voltakit.calibrate(wrapped[0].path, new, out=tmp_path / "again.onnx")
    assert voltakit.Predictor(again.path)(np.float32([[0, np.nan], [0, 0]])).is_unknown.tolist() == [True, False]
    with pytest.raises(VoltakitError, match="no file was written"):
        voltakit.calibrate(again.path, points(300, 3, names=("high", "low")), out=tmp_path / "wrong.onnx")
    assert not (tmp_path / "wrong.onnx").exists()


def test_a_certain_tree_with_an_input_for_each_column(tmp_path):
    columns = points(2000, seed=0)
    columns["v"][:200] = np.nan
    nodes, outputs = stump("joined", 0)
    before = [
        ml_node("OneHotEncoder", ["soil_type"], ["flags"], cats_strings=SOILS, zeros=0),
        node("Flatten", ["flags"], ["flat"]),
        node("Cast", ["age"], ["years"], to=FLOAT),
        node("Concat", ["v", "u", "flat", "years"], ["joined"], axis=1),
    ]
    kinds = {"soil_type": STRING, "v": FLOAT, "u": FLOAT, "age": INT64}
    model = assembled([*before, *nodes], {name: (kind, [None, 1]) for name, kind in kinds.items()}, outputs, opset=21)
    onnx.save(model, tmp_path / "theirs.onnx")
    columns |= {"age": np.arange(2000) % 7, "Soil type": np.resize(SOILS, 2000), "spare": np.arange(2000) % 5}
    result = voltakit.calibrate(
        tmp_path / "theirs.onnx", written(tmp_path / "rows.csv", columns), out=tmp_path / "out.onnx"
    )
    assert [(each.name, each.categories) for each in result.metadata.columns[:2]] == [
        ("Soil type", tuple(SOILS)),
        ("v", None),
    ]
    assert result.before.nll > 2
    assert result.after.nll == pytest.approx(0.74, abs=0.06)  # right 3 times in 4, and the rest shared by two classes
    rows = np.float32([[1, -0.5, 0, 3], [1, np.nan, 0, 3], [1, 0, np.nan, 3], [np.nan, 0, 0, 3], [1, 0, 0, np.nan]])
    outputs = voltakit.Predictor(result.path)(rows)
    assert outputs.is_unknown.tolist() == [False, False, True, True, True]
    assert outputs.confidence[0] == pytest.approx(result.after.accuracy, abs=0.05)


@pytest.mark.parametrize(
    ("model", "names"),
    [
        (linear(zipped=False, batch=1), ("low", "high")),
        (linear(labels=[7, 3], kind=DOUBLE, opset=22), ("7", "3")),
        (linear(labels=[0, 1]), ("no", "yes")),  # trained on a LabelEncoder's numbers
        (network(batch=4), ("7", "3")),
    ],
    ids=["batch of one", "doubles", "encoded labels", "baked batch"],
)
def test_every_form_gives_the_models_own_labels(model, names, tmp_path):
    job = job_of(model, points(300, 0, names), tmp_path)
    assert job.plan.classes == names
    assert accuracy(job) > 0.8
    assert job.same_labels(job.before.label).all()
    assert not job.same_labels(1 - job.before.label).any()


def test_a_plain_graph_of_logits_takes_a_table(tmp_path):
    u, v = np.random.default_rng(0).uniform(0.4, 1, (2, 200))
    job = job_of(light_meter(["N", 2]), {"u": u, "v": v, "label": np.where(u + v > 1.4, "b", "a")}, tmp_path)
    assert accuracy(job) == 1
    assert job.same_labels(job.before.label).all()


def test_a_label_that_is_not_the_likeliest_class_is_kept(tmp_path):
    model = network(batch=1)
    model.graph.node.insert(3, node("Add", ["logits", "lean"], ["votes"]))
    model.graph.node[4].input[0] = "votes"
    model.graph.initializer.append(numpy_helper.from_array(np.array([0.0, 2]), "lean"))
    job = job_of(model, points(300, 0, ("7", "3")), tmp_path)
    u, v = job.plan.features[job.plan.split.rows(Role.TEST)].T
    np.testing.assert_array_equal(job.before.label, 2 * u - 4 * v + 2 > 0)


def test_columns_are_never_shifted_by_a_guess(tmp_path):
    def columns_of(model, columns, **reading):
        return [column.name for column in job_of(model, columns, tmp_path, **reading).plan.columns]

    u, v, label = points(300, 0).values()
    with pytest.raises(VoltakitError, match=r"takes 2 columns.*offers 3.*--ignore"):
        columns_of(linear(), {"id": range(300), "u": u, "v": v, "label": label})
    with pytest.raises(VoltakitError, match=r"'u' holds words"):
        columns_of(linear(), {"u": np.resize(SOILS, 300), "v": v, "label": label})
    with pytest.raises(VoltakitError, match=r"near chance.*order of the columns"):
        columns_of(linear(), {"v": v, "u": u, "label": label})
    arrays, use = (np.column_stack([v, u]), label), ["feature_1", "feature_0"]
    with pytest.raises(VoltakitError, match="no names for --use"):
        voltakit.calibrate(tmp_path / "theirs.onnx", arrays, out=tmp_path / "out.onnx", use=use)
    shuffled = {"v": v, "w": u * v, "u": u, "label": label}
    assert columns_of(linear(), shuffled, use=("u", "v")) == ["u", "v"]
    assert columns_of(linear(feature_names='["u", "v"]'), shuffled) == ["u", "v"]
    # Training would leave out a constant and an identifier.
    assert columns_of(linear(), {"u": np.zeros(300), "v": v, "label": label, "w": u}, ignore=("w",)) == ["u", "v"]
    assert columns_of(linear(), {"u": np.zeros(300), "v_id": v, "label": label}, use=("u", "v_id")) == ["u", "v_id"]
