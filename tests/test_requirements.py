import pytest
from made_up import measurement

from voltakit import VoltakitError
from voltakit.evaluation.requirements import parse_requirement

SETS = {"near: x.npz": 1, "far": 6}
MEASURED = measurement(ood=SETS.items())
NEAR, FAR = MEASURED.ood.values()


@pytest.mark.parametrize(
    ("text", "value", "passed"),
    [
        ("p95_ms<=3", 3, True),
        ("p95_ms<3", 3, False),
        (" P95_ms >= 3e0 ", 3, True),
        ("p95_ms>3", 3, False),
        ("accuracy>=99%", MEASURED.quality.accuracy, False),
        ("accuracy>=.5", MEASURED.quality.accuracy, True),
        ("auroc>=0.9", NEAR.auroc, False),
        ("fpr95<=0.1", NEAR.fpr95, False),
        ("auroc:far>=0.9", FAR.auroc, True),
        ("caught:near: x.npz >= 90%", NEAR.caught, False),
        ("agreement>=0", None, False),
        ("auroc:other classes>=0", None, False),
    ],
)
def test_a_requirement_tests_the_figure_that_it_names(text, value, passed):
    check = parse_requirement(text, [*SETS, "other classes"]).check(MEASURED)
    assert (check.value, check.passed) == (value, passed)


def test_a_percentage_is_exactly_its_share():
    for tenths in range(1001):
        assert parse_requirement(f"coverage>={tenths / 10}%", []).bound == tenths / 1000


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *((text, "in quotes") for text in ("", "ece", "ece=0.02", "ece=<0.02", "ece<=nan", "0.02>=ece", "ece<1,nll<1")),
        ("p95<=5", "Did you mean p95_ms"),
        ("speed>=5", "Choose from: .*throughput"),
        ("auroc:fra>0.9", "Did you mean far"),
        ("ece:far<0.1", "Choose from: auroc"),
        ("ece<=2", "from 0 to 1"),
        ("p95_ms<=5%", "not a share"),
    ],
)
def test_a_requirement_that_cannot_be_meant_is_refused(text, message):
    with pytest.raises(VoltakitError, match=message):
        parse_requirement(text, SETS)
