"""Lists of photos with a column of 0 and 1 for each class, as in Roboflow's `_classes.csv`."""

import logging
from dataclasses import replace

import numpy as np

from voltakit.data.dataset import Dataset
from voltakit.data.labels import check_classes
from voltakit.data.photos.listed import listed_photos
from voltakit.data.reading import Reading
from voltakit.data.tables.sheet import Sheet
from voltakit.errors import VoltakitError
from voltakit.wording import counted

logger = logging.getLogger(__name__)

_FIRST_ROWS = 100
_MARKS = {"", "0", "0.0", "false", "1", "1.0", "true"}
_NO_CLASS = "unlabeled"  # Roboflow's column for photos that nobody has labelled
_LEAST_SHARE_BESIDE_LABEL = 0.95


def read_one_hot(sheet: Sheet, group: str | None, reading: Reading, *, has_label: bool) -> Dataset | None:
    """None for any other table. `has_label` says that a column is named as labels are, which a class `y` is too."""
    group_place = None if group is None else sheet.require(group, "--group")
    skipped = {group_place, *map(sheet.find, reading.ignore)}
    places = [place for place, name in enumerate(sheet.header) if name and place not in skipped]
    first = list(zip(*sheet.query(f"FROM cells LIMIT {_FIRST_ROWS}"), strict=True))
    marks = [place for place in places if all(str(cell or "").strip().lower() in _MARKS for cell in first[place])]
    if len(marks) < 2 or len(marks) != len(places) - 1:
        return None
    others = [place for place in places if place not in marks]
    marks = [place for place in marks if sheet.header[place].lower() != _NO_CLASS]
    marked = [f"lower(trim({sheet.text(place)})) IN ('1', '1.0', 'true')" for place in marks]
    counts = sheet.fetch(f"list_sum([{', '.join(marked)}]::INT[])::INT")
    share = float((counts == 1).mean())
    if has_label and (share < _LEAST_SHARE_BESIDE_LABEL or len(marks) < 3):
        return None
    if (photos := listed_photos(sheet, others, reading)) is None:
        return None
    if share < 0.5:
        raise VoltakitError(
            f"Most rows of {sheet.path} mark no class or several, and voltakit gives a photo one. "
            "Choose one column with --label to learn whether it applies."
        )
    for rows, fault in ((np.flatnonzero(counts == 0), "no class"), (np.flatnonzero(counts > 1), "several classes")):
        if len(rows):
            left_out = counted(len(rows), "row")
            logger.warning(
                "Left out %s of %s with %s, first row %d.", left_out, sheet.path, fault, sheet.numbers[rows[0]]
            )
    classes = [sheet.header[place] for place in marks]
    check_classes(classes, str(sheet.path))
    labels = np.array(classes)[sheet.fetch(f"coalesce(list_position([{', '.join(marked)}], true), 1) - 1")]
    dataset = Dataset(str(sheet.path), photos, labels)
    if group_place is not None:
        names, codes = sheet.factorise(group_place)
        dataset = replace(dataset, groups=np.array(names)[codes])
    return dataset.take(np.flatnonzero(counts == 1))
