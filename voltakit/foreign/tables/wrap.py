"""Someone else's table model as a Classifier, and the rows that it is calibrated on."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from torch import nn

from voltakit.arrays import Bools, Floats, Ints
from voltakit.calibration.evidence import read_rows
from voltakit.calibration.policy import Policy
from voltakit.data.dataset import Dataset
from voltakit.data.splits import WITH_DISTANCES, Role
from voltakit.errors import VoltakitError
from voltakit.foreign.classes import check_answers, name_classes
from voltakit.foreign.endings import class_labels, label_output, unzip
from voltakit.foreign.graph import describe_graph, read_stated, warn_of_operator_sets
from voltakit.foreign.head import at_face_value
from voltakit.foreign.job import Job, plan_rows, without_unanswerable
from voltakit.foreign.tables.graph import adapt_table
from voltakit.foreign.tables.head import FLOORS, TableHead, fit_distance, fit_floor, gap_costs
from voltakit.foreign.tables.inputs import TableInput, read_inputs
from voltakit.model.classifier import Classifier
from voltakit.model.encodings import SAMPLE_ROWS, TableEncoding
from voltakit.runtime.fingerprints import Fingerprints, FittedOn
from voltakit.runtime.metadata import Description
from voltakit.runtime.providers import open_session
from voltakit.storage.spool import pieces
from voltakit.targets.onnx.backbone import GraphHead

COMPARED_ROWS = 1024


def wrap_table(
    path: Path,
    model: onnx.ModelProto,
    dataset: Dataset,
    given_classes: str | Path | Sequence[str] | None,
    output: str | None,
    policy: Policy,
    seed: int,
) -> Job:
    """`dataset` holds the model's own columns."""
    assert dataset.columns is not None
    stated, inputs, width = read_stated(model), read_inputs(model.graph), len(dataset.columns)
    label, labels = label_output(model.graph)[0], class_labels(model.graph)
    unzip(model.graph)  # ONNX Runtime refuses the ZipMap that skl2onnx writes for doubles
    theirs, adapted = model.SerializeToString(), adapt_table(model, inputs, width, output)
    if labels and len(labels) != max(2, adapted.scores):
        raise VoltakitError(
            f"The model has {len(labels)} classes, and its output {adapted.output!r} has {adapted.scores} scores. "
            "Export it with one output that holds a probability for each class."
        )
    classes = name_classes(given_classes, dataset, max(2, adapted.scores), stated.classes)
    graph, (precision, sets) = adapted.graph.SerializeToString(), describe_graph(adapted.graph)
    session = open_session(graph)
    warn_of_operator_sets(sets)

    plan = plan_rows(dataset, classes, None, seed, WITH_DISTANCES)
    values = plan.features
    assert values is not None
    scores = np.concatenate([session.run(None, {"features": values[rows]})[0][:, :-1] for rows in pieces(values)])
    is_answered, fitting = np.isfinite(scores).all(1), plan.split.rows(Role.FIT)
    if not len(fitting := fitting[is_answered[fitting]]):
        raise VoltakitError("The model answers none of these rows. Fill in their gaps as was done for its training.")
    sample = np.sort(np.random.default_rng(0).permutation(fitting)[:SAMPLE_ROWS])
    floor = None if adapted.squasher else fit_floor(scores[sample], plan.labels[sample])
    encoding = TableEncoding.fit(values, fitting, dataset.columns)
    takes_gaps = [each.takes_gaps for each in inputs for _ in range(each.width or width)]
    encoding.gap_costs = gap_costs(np.isnan(values[sample]), takes_gaps)
    distances = [
        fit_distance(encoding, values, plan.labels, rows[is_answered[rows]], len(fitting))
        for rows in plan.split.fitting_rows()
    ]
    heads = [GraphHead(graph, session, TableHead(encoding, distance, floor), width) for distance in distances]

    plan, policy = without_unanswerable(plan, heads[0].read), replace(policy, score="own")
    values = plan.features
    assert values is not None
    as_given = GraphHead(graph, session, TableHead(encoding, distances[0], floor and FLOORS[0]), width)
    readout, tested = read_rows(as_given.read, values), plan.split.rows(Role.TEST)
    check_answers(readout.logits.argmax(1), plan.labels, classes, "the order of the columns, which --use sets,")
    description = Description(
        classes=classes,
        method="wrapped",
        precision=precision,
        backbone={
            "name": path.stem,
            "licence": stated.licence,
            "ending": adapted.squasher or ("probabilities" if floor else "logits"),
            "embedding": 0,
            "operator_sets": sets,
        },
        columns=dataset.columns,
        column_limits=encoding.limits(),
        label_column=dataset.label_column,
        fitted_on=FittedOn(Fingerprints.of_table(dataset.inputs.digests())),
    )
    even = 0.5 if floor or adapted.squasher == "Sigmoid" else 0.0

    def same_labels(found: Ints) -> Bools:
        rows = np.linspace(0, len(tested) - 1, min(len(tested), COMPARED_ROWS)).astype(int)
        answers = _their_answers(theirs, inputs, label or adapted.output, values[tested[rows]])
        if label:
            return np.array([labels[place] == answer for place, answer in zip(found[rows], answers[:, 0], strict=True)])
        both = np.column_stack([np.full(len(rows), even), answers]) if adapted.scores == 1 else answers
        return np.asarray(np.isclose(both[np.arange(len(rows)), found[rows]], both.max(1), atol=1e-5))

    before = at_face_value(readout.take(tested), policy)
    return Job(Classifier(nn.Identity(), heads, description), plan, policy, before, same_labels, len(fitting))


def _their_answers(model: bytes, inputs: Sequence[TableInput], output: str, values: Floats) -> NDArray[Any]:
    """That output of their own graph, run on one row at a time."""
    session, ends = open_session(model, threads=1), np.cumsum([each.width or values.shape[1] for each in inputs])
    answers = []
    for row in values:
        parts = np.split(np.tile(row, (inputs[0].batch or 1, 1)), ends[:-1], axis=1)
        feeds = {each.name: each.fed(part) for each, part in zip(inputs, parts, strict=True)}
        answers.append(session.run([output], feeds)[0][:1].ravel())
    return np.array(answers)
