"""A table file to a data set."""

from pathlib import Path

import duckdb
import numpy as np

from voltakit.data.dataset import Column, Dataset, Rows


def read_table(
    path: Path, *, label: str | None, group: str | None, columns: tuple[Column, ...] | None, labelled: bool
) -> Dataset:
    cells = duckdb.read_csv(str(path), header=True, all_varchar=True).fetchnumpy()
    texts = {name: np.ma.filled(column, "").astype(str) for name, column in cells.items()}
    label = label or next((name for name in texts if name.lower() in ("label", "class", "target", "y")), None)
    found, values = [], []
    for name in [c.name for c in columns] if columns else [n for n in texts if n not in (label, group)]:
        text = np.where(np.isin(texts[name], ["", "NA", "?"]), "nan", texts[name])
        try:
            values.append(text.astype(np.float32))
            found.append(Column(name))
        except ValueError:
            known = next((c.categories for c in columns or () if c.name == name), None)
            categories = known or tuple(sorted(set(text.tolist()) - {"nan"}))
            codes = {category: code for code, category in enumerate(categories)}
            values.append(np.array([codes.get(cell, np.nan) for cell in text], dtype=np.float32))
            found.append(Column(name, categories))
    rows = Rows(np.stack(values, axis=1), tuple(found), str(path), np.arange(1, len(values[0]) + 1))
    labels = texts[label] if labelled and label else None
    return Dataset(str(path), rows, labels, texts[group] if group else None, label_column=label)
