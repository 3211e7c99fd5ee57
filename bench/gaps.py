"""Do table files stay honest when columns are blanked at prediction? Each column alone, and half of them at once."""

from pathlib import Path

import numpy as np
from common import publish, run_parts
from tables import LABELS

import voltakit
from voltakit.run.folder import Run
from voltakit.run.recall import recall_test

HALVES = 20


def gaps(data: Path, work: Path) -> None:
    table = []
    for name in ("bank", "dry_bean", "winequality-red"):
        run = voltakit.train(data / "tables" / f"{name}.csv", label=LABELS[name], out=work / name).run
        model, tested = voltakit.Predictor(voltakit.export(run).path), recall_test(Run.open(run))
        values, rng = tested.inputs(np.arange(len(tested.labels))).values, np.random.default_rng(0)
        columns = np.arange(values.shape[1])
        halves = [rng.permutation(columns)[: len(columns) // 2] for _ in range(HALVES)]
        for kind, patterns in (("none", [[]]), ("one", columns[:, None]), ("half", halves)):
            answered, gaps = [], [0.0]
            for pattern in patterns:
                outputs = model(np.where(np.isin(columns, pattern), np.nan, values))
                answered.append((known := ~outputs.is_unknown).mean())
                if known.any():
                    gaps.append(abs((outputs.confidence - (outputs.label == tested.labels))[known].mean()))
            table.append([name, kind, f"{np.mean(answered):.0%}", f"{max(gaps):.3f}" if len(gaps) > 1 else ""])
    header = ["Table", "Columns blanked", "Rows answered", "Largest gap between confidence and accuracy"]
    publish("accuracy.md", "gaps", header, table)


if __name__ == "__main__":
    run_parts(__doc__, {"gaps": gaps})
