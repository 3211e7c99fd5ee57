"""Comparing what a kit prints with what it should."""

import json

import pytest

TOLERANCE = 1e-3
DECISIONS = ("label", "is_unknown", "prediction_set")


def parse(lines):
    return [json.loads(line) for line in lines.splitlines()]


def golden(folder):
    return parse((folder / "golden-expected.jsonl").read_text())


def decisions(answers):
    return [{name: answer[name] for name in DECISIONS} for answer in answers]


def assert_same(found, wanted, tolerance=TOLERANCE, accepts=True):
    """`accepts=False` is for answers of format 1, which had no `is_accepted`."""
    assert wanted
    assert decisions(found) == decisions(wanted)
    for answer, reference in zip(found, wanted, strict=True):
        if accepts:
            assert answer["is_accepted"] == reference["is_accepted"]
        assert answer["probabilities"] == pytest.approx(reference["probabilities"], abs=tolerance)
        assert answer["confidence"] == pytest.approx(reference["confidence"], abs=tolerance)
        assert answer["ood_score"] == pytest.approx(reference["ood_score"], abs=tolerance, rel=tolerance)
