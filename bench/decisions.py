"""Accepted answers, rare classes, costs and near neighbours, scored from exported files."""

import shutil
from pathlib import Path

import numpy as np
from accuracy import auroc
from common import plain_outputs, publish, run_parts
from scipy.special import softmax

import voltakit
from voltakit.calibration.evidence import Evidence, Readout
from voltakit.calibration.fitting import fit_calibration
from voltakit.calibration.policy import Policy
from voltakit.data.labels import class_numbers
from voltakit.data.load import load_dataset
from voltakit.evaluation.metrics import quality, risk_by_coverage
from voltakit.model.decision import Decision

PAGE = "decisions.md"
DRAWS, EXAMPLES = 400, 20


def simulation(data: Path, work: Path) -> None:
    """Logits that are too sharp by half. The same rows fit the temperature and the thresholds, as on small data."""
    rng, rows = np.random.default_rng(0), []

    def sample(count: int) -> tuple[Readout, np.ndarray]:
        logits = 6 * rng.normal(size=(count, 5))
        parts = (1.5 * logits, np.zeros((count, 3)), rng.normal(size=(count, 1)), np.zeros(count))
        return Readout(*(part.astype(np.float32) for part in parts)), (logits + rng.gumbel(size=logits.shape)).argmax(1)

    new, _ = sample(50_000)
    doubt = 1 - softmax(new.logits / 1.5, 1).max(1)  # each row's true chance of being wrong
    for max_error in (0.02, 0.05):
        best = np.mean(np.sort(doubt).cumsum() / np.arange(1, len(doubt) + 1) <= max_error)
        policy = Policy(score="own", calibrator="scalar", max_error=max_error)
        for count in (200, 2000, 20_000):
            passed, shares, every = [], [], np.ones(count, bool)
            for _ in range(DRAWS):
                evidence = Evidence(*sample(count), np.arange(count), every, every, by_fold_heads=False)
                accepted = fit_calibration(evidence, policy, Decision(policy).decide).answer(new).is_accepted
                passed.append(accepted.any() and doubt[accepted].mean() > max_error)
                shares.append(accepted.mean() / best)
            rows.append([f"{max_error:g}", f"{count:,}", f"{np.mean(passed):.1%}", f"{np.mean(shares):.1%}"])
    header = [
        "`--max-error`",
        "Calibration rows",
        "Draws whose true error is above it",
        "Accepted, of the most possible",
    ]
    publish(PAGE, "simulation", header, rows)


def cifar(data: Path, work: Path) -> None:
    test, rows = data / "cifar10-test.npz", []
    run = voltakit.train(data / "cifar10-train.npz", test=test, out=work / "run").run
    exported = voltakit.export(run, max_error=0.01)
    outputs, names = plain_outputs(exported.path, test)
    labels = class_numbers(names, exported.metadata.classes)
    found, best = (
        quality(outputs, labels),
        np.mean(risk_by_coverage(outputs.confidence, outputs.label == labels) <= 0.01),
    )
    rows.append([f"{each:.2%}" for each in (found.accuracy, found.accepted, found.accepted_error, best)])
    publish(
        PAGE, "cifar", ["Accuracy", "Accepted", "Wrong among them", "Accepted by the best threshold in hindsight"], rows
    )


def bank(data: Path, work: Path) -> None:
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.model_selection import train_test_split

    table = load_dataset(data / "tables" / "bank.csv", label="y")
    values, is_yes, results = table.inputs.values, table.labels == "yes", []
    header, *lines = (data / "tables" / "bank.csv").read_text().splitlines(keepends=True)
    for seed in range(5):
        fitting, tested = train_test_split(np.arange(len(lines)), test_size=0.3, stratify=is_yes, random_state=seed)
        for name, rows in {"train": fitting, "test": tested}.items():
            (work / f"{name}.csv").write_text("".join([header, *(lines[row] for row in rows)]))
        run = voltakit.train(work / "train.csv", test=work / "test.csv", label="y", seed=seed, out=work / str(seed)).run
        figures, yes = [], is_yes[tested]
        for options in ({"per_class": False}, {}, {"cost": "yes=10"}):
            answers = voltakit.predict(voltakit.export(run, **options).path, work / "test.csv")
            said, covered, unknown = np.array(
                [(a.label == "yes", "yes" in a.prediction_set, a.is_unknown) for a in answers]
            ).T
            figures.append(
                [
                    said[yes].mean(),
                    covered[yes].mean(),
                    unknown[yes].mean(),
                    unknown.mean(),
                    (said != yes) @ (1 + 9 * yes),
                ]
            )
        booster = HistGradientBoostingClassifier(
            categorical_features=[bool(each.categories) for each in table.columns], random_state=seed
        )
        chance = (
            CalibratedClassifierCV(booster, cv=5).fit(values[fitting], is_yes[fitting]).predict_proba(values[tested])
        )
        said = 10 * chance[:, 1] > chance[:, 0]
        results.append([*figures, [said[yes].mean(), np.nan, np.nan, np.nan, (said != yes) @ (1 + 9 * yes)]])
    names = ["`--no-per-class`", "The default", "`--cost yes=10`", "Calibrated boosting, by the same rule"]
    rows = [
        [name, *("" if np.isnan(each) else f"{each:.1%}" for each in means[:-1]), f"{means[-1]:.0f}"]
        for name, means in zip(names, np.mean(results, 0), strict=True)
    ]
    publish(
        PAGE,
        "bank",
        ["", "Recall of yes", "Coverage of yes", "False unknowns among yes", "Among all rows", "Cost"],
        rows,
    )


def left_out(data: Path, work: Path) -> None:
    flowers, rows = data / "flowers", []
    tiny = load_dataset(data / "tiny-imagenet-200").for_testing().inputs
    np.savez(others := work / "tiny.npz", images=np.stack([tiny.read(row) for row in range(0, len(tiny), 4)]))
    for backbone in ("fast", "balanced"):
        results = []
        for name in sorted(folder.name for folder in (flowers / "train").iterdir()):
            known = shutil.copytree(flowers, work / f"{backbone}-{name}", ignore=shutil.ignore_patterns(name))
            (examples := known.with_name(f"{known.name}-examples")).mkdir()
            for path in sorted((flowers / "train" / name).iterdir())[:EXAMPLES]:
                shutil.copy(path, examples)
            figures = []
            for unknown in ([], [examples]):
                run = voltakit.train(
                    known, backbone=backbone, unknown=unknown, out=work / f"run-{known.name}-{len(unknown)}"
                ).run
                outputs, names = plain_outputs(model := voltakit.export(run).path, flowers)
                if not unknown:
                    figures += [
                        auroc(each[names != name], each[names == name])
                        for each in (outputs.ood_score, -outputs.confidence)
                    ]
                figures += [
                    outputs.is_unknown[names == name].mean(),
                    plain_outputs(model, others, labelled=False)[0].is_unknown.mean(),
                ]
            results.append([*figures, outputs.is_unknown[names != name].mean()])
            rows.append([f"`{backbone}`, {name}", *(f"{each:.3f}" for each in results[-1])])
        rows.append([f"**`{backbone}`, mean**", *(f"{each:.3f}" for each in np.mean(results, 0))])
    header = ["Left out", "AUROC", "AUROC of the top probability", "Caught", "Tiny ImageNet caught"]
    publish(PAGE, "left-out", [*header, "With examples: caught", "Tiny ImageNet caught", "False unknowns"], rows)


def demo(data: Path, work: Path) -> None:
    (found,) = voltakit.bench(voltakit.export(voltakit.train(out=work / "run").run).path, seconds=0.1).measurements
    (digits,) = found.ood.values()
    cells = [f"{digits.caught:.1%}", f"{digits.auroc:.3f}", f"{found.quality.false_unknown:.1%}"]
    publish(PAGE, "demo", ["Digits 7 to 9 caught", "AUROC", "False unknowns"], [cells])


if __name__ == "__main__":
    run_parts(__doc__, {"simulation": simulation, "cifar": cifar, "bank": bank, "left-out": left_out, "demo": demo})
