"""Default training on five tables against scikit-learn's gradient boosting: five 75/25 splits, duplicates removed."""

from pathlib import Path

import numpy as np
from common import publish, run_parts
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

import voltakit
from voltakit.data.load import load_dataset
from voltakit.data.tables.spreadsheet import write_csv
from voltakit.evaluation.metrics import ece

LABELS = {"dry_bean": "Class", "letter": "Letter", "bank": "y", "penguins": "species", "winequality-red": "quality"}


def write_rows(path: Path, table, rows: np.ndarray) -> Path:
    def cell(column, value):
        return "" if np.isnan(value) else column.categories[int(value)] if column.categories else value

    columns = table.inputs.columns
    cells = ([*map(cell, columns, table.inputs.values[row]), table.labels[row]] for row in rows)
    write_csv(path, [*(column.name for column in columns), "label"], cells)
    return path


def tables(data: Path, work: Path) -> None:
    rows = []
    for name, label in LABELS.items():
        table = load_dataset(data / "tables" / f"{name}.csv", label=label)
        values, categorical = table.inputs.values, np.array([bool(c.categories) for c in table.inputs.columns])
        distinct, figures = np.unique(table.inputs.digests(), return_index=True)[1], []
        for seed in range(5):
            train, test = train_test_split(distinct, test_size=0.25, random_state=seed, stratify=table.labels[distinct])
            files = (write_rows(work / file, table, part) for file, part in (("train.csv", train), ("test.csv", test)))
            ours = voltakit.train(next(files), test=next(files), out=work / f"{name}-{seed}")
            peer = HistGradientBoostingClassifier(categorical_features=categorical, random_state=seed)
            shares, truth = peer.fit(values[train], table.labels[train]).predict_proba(values[test]), table.labels[test]
            right = peer.classes_[shares.argmax(1)] == truth
            theirs = [right.mean(), log_loss(truth, shares, labels=peer.classes_), ece(shares.max(1), right)]
            figures.append([[ours.test.accuracy, ours.test.nll, ours.test.ece], theirs])

        # Each test row with one number moved three times its column's range beyond it.
        predictor, rng = voltakit.Predictor(voltakit.export(ours.run).path), np.random.default_rng(0)
        far = load_dataset(work / "test.csv", columns=predictor.metadata.columns).inputs.values
        moved, low, high = (
            rng.choice(np.flatnonzero(~categorical), len(far)),
            np.nanmin(values, 0),
            np.nanmax(values, 0),
        )
        far[np.arange(len(far)), moved] = (high + 3 * (high - low))[moved]
        pairs = (f"{a:.3f} / {b:.3f}" for a, b in np.mean(figures, 0).T)
        rows.append([name, *pairs, f"{predictor(far).is_unknown.mean():.0%}"])
        print(rows[-1], flush=True)
    publish("accuracy.md", "tables", ["voltakit / boosting", "Accuracy", "NLL", "ECE", "Far rows unknown"], rows)


if __name__ == "__main__":
    run_parts(__doc__, {"tables": tables})
