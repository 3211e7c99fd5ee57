"""Extraction shared among the processes of `torchrun`."""

import h5py
import numpy as np
import torch
from samples import torchrun

from voltakit.data.load import load_dataset
from voltakit.features.extraction import extract
from voltakit.model.backbones import load_backbone
from voltakit.training.extraction import fastest_engine

# Rank 1 dies in place of its second write, if asked to.
SCRIPT = """
import os, sys
import voltakit
from voltakit.features import extraction

photos, backbone, weights, out, die = sys.argv[1:]
extraction.SHARD_SECONDS, add, added = 0, extraction.FeatureCache.add, []

def add_or_die(*arguments):
    if die and os.environ["RANK"] == "1" and added:
        os._exit(9)
    added.append(add(*arguments))

extraction.FeatureCache.add = add_or_die
print("extracted", voltakit.train(photos, backbone=backbone, weights=weights, device="cpu", out=out).extracted)
"""


def test_two_ranks_give_one_processs_features_and_a_killed_one_loses_little(
    photos, backbone, tmp_path, empty_cache, monkeypatch
):
    def train(die):
        return torchrun(SCRIPT, tmp_path, photos, backbone["backbone"], backbone["weights"], tmp_path / "run", die)

    assert train(die="yes").returncode
    kept = set(empty_cache.rglob("*.h5"))
    assert kept
    assert not (tmp_path / "run").exists()

    finished = train(die="")
    assert finished.stdout == "extracted 0\n", finished.stderr  # rank 0 found every share in the cache
    assert sum(len(h5py.File(shard)["digests"]) for shard in empty_cache.rglob("*.h5")) == 120  # none done twice
    images = load_dataset(photos).inputs
    engine = fastest_engine(load_backbone(backbone["backbone"], backbone["weights"]), torch.device("cpu"))
    shared = extract(images, engine).features
    monkeypatch.setenv("VOLTAKIT_CACHE", str(tmp_path / "alone"))
    np.testing.assert_allclose(shared, extract(images, engine).features, atol=0.01 * shared.max())
