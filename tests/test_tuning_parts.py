"""The parts of `train --tune`, each against a plain reference."""

import copy
import logging

import numpy as np
import pytest
import timm
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn

from voltakit.data.splits import Role, split_rows, withhold
from voltakit.model.backbones import Backbone, load_backbone
from voltakit.model.specs import InputSpec
from voltakit.progress import progress_bar
from voltakit.training.probes import PENALTY, Probe
from voltakit.tuning.augmentation import DRAWS, Augmentation
from voltakit.tuning.folding import folded
from voltakit.tuning.muon import Muon
from voltakit.tuning.recipe import CROPS, choose_recipe
from voltakit.tuning.student import split_by_depth


def seeded(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


def test_a_digest_follows_the_weights(backbone):
    module = load_backbone(backbone["backbone"], backbone["weights"])
    before, weights = module.digest, next(module.network.parameters())
    weights.data.mul_(2)
    assert module.digest != before
    weights.data.div_(2)
    assert module.digest == before


@pytest.mark.parametrize("name", ["mobilenetv4_conv_small", "test_resnet"])
def test_a_folded_network_gives_the_networks_gradients(name, monkeypatch):
    monkeypatch.setattr("voltakit.tuning.folding.KERNEL_SAMPLE", 1)
    torch.manual_seed(0)
    network, pixels = timm.create_model(name, num_classes=0), seeded(8, 3, 72, 72)
    for norm in (each for each in network.modules() if isinstance(each, nn.BatchNorm2d)):
        nn.init.uniform_(norm.weight, 0.5, 1.5), nn.init.uniform_(norm.bias, -0.2, 0.5)
    torch.optim.swa_utils.update_bn([pixels], network)
    twin, parameters = folded(network.eval(), pixels), list(network.parameters())
    assert twin is not network
    wanted, found = (torch.autograd.grad(each(pixels).square().sum(), parameters) for each in (network, twin))
    wanted, found = (torch.cat([gradient.flatten() for gradient in each]) for each in (wanted, found))
    assert (found - wanted).norm() < 0.01 * wanted.norm()  # a few ReLUs at zero round the other way


def test_a_norm_that_only_stands_beside_a_convolution_is_not_folded():
    class NormFirst(nn.Module):
        def __init__(self):
            super().__init__()
            self.convolution, self.norm = nn.Conv2d(3, 3, 1, bias=False), nn.BatchNorm2d(3)
            self.norm.running_mean += 1

        def forward(self, planes):
            return self.convolution(self.norm(planes))

    network, pixels = NormFirst().eval(), seeded(2, 3, 4, 4)
    torch.testing.assert_close(folded(network, pixels)(pixels), network(pixels))


@pytest.mark.parametrize(
    ("name", "first_middle", "first_late"),
    [
        ("resnet18", "layer3.", "layer4."),
        ("mobilenetv4_conv_small", "blocks.2.", "blocks.3."),
        ("test_vit", "blocks.3.", "blocks.4."),
    ],
)
def test_tuning_begins_where_a_stage_does(name, first_middle, first_late):
    network = timm.create_model(name, num_classes=0)
    names = {id(parameter): name for name, parameter in network.named_parameters()}
    middle, late = ([names[id(each)] for each in part] for part in split_by_depth(Backbone(InputSpec(32, 32), network)))
    assert middle + late == list(names.values())[-len(middle + late) :]
    for part, stage in ((middle, first_middle), (late, first_late)):
        assert part[0] == next(name for name in names.values() if name.startswith(stage))


@pytest.mark.parametrize("shape", [(8, 20), (24, 2, 3, 3)])
def test_muon_steps_equally_in_all_the_gradients_directions(shape):
    matrix = nn.Parameter(seeded(*shape))
    before, matrix.grad = matrix.detach().clone(), torch.randn(shape, generator=torch.Generator().manual_seed(1))
    left, _, right = torch.linalg.svd(matrix.grad.flatten(1), full_matrices=False)
    Muon([{"params": [matrix], "lr": 0.01}], torch.float32).step()
    step = (before - matrix.detach()).flatten(1)
    assert torch.cosine_similarity(step.flatten(), (left @ right).flatten(), 0) > 0.97
    assert step.norm() / before.norm() == pytest.approx(0.01, rel=0.2)


def test_a_probe_is_logistic_regression():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 3, 200)
    features = (rng.normal(size=(200, 6)) + np.eye(6)[labels]).astype(np.float32)
    standard = (features - features.mean(0)) / features.std(0, ddof=1)
    wanted = LogisticRegression(C=1 / (2 * PENALTY)).fit(standard, labels).predict_proba(standard)
    np.testing.assert_allclose(
        torch.from_numpy(Probe(features, labels, 3).logits(features)).softmax(1), wanted, atol=2e-3
    )


def test_reflections_and_light_do_what_they_say():
    pixels, low = (100 + 50 * seeded(2, 3, 16, 16)).byte(), torch.zeros(2, DRAWS)
    torch.testing.assert_close(Augmentation()(pixels, seeded(2, DRAWS), 16), pixels.float())
    torch.testing.assert_close(Augmentation(mirror=True)(pixels, low, 16), pixels.flip(3).float())
    torch.testing.assert_close(Augmentation(upside_down=True)(pixels, low, 16), pixels.flip(2).float())
    wanted = (grey := pixels.float().mean(1, keepdim=True)) + 0.8 * (pixels - grey)
    wanted = 0.8 * ((mean := wanted.mean((1, 2, 3), keepdim=True)) + 0.8 * (wanted - mean))
    torch.testing.assert_close(Augmentation(light=0.2)(pixels, low, 16), wanted)


def test_the_gentlest_crop_never_cuts_off_a_corner():
    pixels = torch.zeros(200, 3, 32, 32)
    pixels[:, :, ::31, ::31] = 255
    seen = CROPS[-1][0](pixels, seeded(200, DRAWS), 32)[:, 0]
    assert (nn.functional.max_pool2d(seen, 16) > 40).all()


def recipe_for(pixels, labels, taught=None, unlabelled=0):
    """With the pixels themselves, a little pooled, as the frozen features."""

    def read(change, draws):
        return nn.functional.avg_pool2d(change(pixels, draws, 24), 3).flatten(1).numpy()

    return choose_recipe(read, taught, labels, np.arange(len(labels)) % 4, len(labels), unlabelled, None)


@pytest.fixture
def noise_and_labels():
    return 100 * seeded(240, 3, 24, 24), np.random.default_rng(0).integers(0, 6, 240)


def test_colours_may_be_cropped_and_reflected(noise_and_labels):
    pixels, labels = noise_and_labels
    colours = torch.tensor([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [0, 1, 1], [1, 0, 1]])
    safe = recipe_for(pixels + 120 * colours[labels][:, :, None, None], labels).augmentation
    assert (safe.areas, safe.mirror, safe.upside_down) == (CROPS[0][0].areas, True, True)


def test_two_classes_that_are_mirror_images_forbid_the_mirror_and_marks_at_the_edge_forbid_crops(noise_and_labels):
    pixels, labels = noise_and_labels
    pixels[labels == 0, :, :, :2] += 60
    pixels[labels == 1, :, :, -2:] += 60
    for label in (2, 3, 4):
        pixels[labels == label, label - 2, ::23] += 100
    safe = recipe_for(pixels, labels).augmentation
    assert (safe.areas, safe.mirror, safe.upside_down) == (CROPS[-1][0].areas, False, True)


def test_classes_that_differ_in_brightness_forbid_changes_of_light(noise_and_labels):
    pixels, labels = noise_and_labels
    assert (
        recipe_for(pixels / 10 + 100 + 15 * torch.from_numpy(labels)[:, None, None, None], labels).augmentation.light
        == 0
    )


def test_a_teacher_is_leaned_on_only_where_it_knows_better(noise_and_labels):
    pixels, labels = noise_and_labels
    noise = np.random.default_rng(1).normal(size=(240, 6)).astype(np.float32)
    good = recipe_for(pixels, labels, noise + 5 * np.eye(6, dtype=np.float32)[labels], unlabelled=100)
    assert (good.teacher_share, good.unlabelled, good.middle_share) == (1, 100, 0)
    pixels[:, 0] += 3 * torch.from_numpy(labels)[:, None, None]
    poor = recipe_for(pixels, labels, noise, unlabelled=100)
    assert (poor.teacher_share, poor.unlabelled) == (0, 0)


@pytest.mark.parametrize("rows", [12, 70, 600, 7000])
def test_withheld_rows_are_whole_units_of_every_class(rows):
    rng = np.random.default_rng(rows)
    units = rng.integers(0, 2**63, rows, np.uint64).repeat(2)
    labels = (np.arange(rows) % 3).repeat(2)
    before = split_rows(labels, units, None, seed=0)
    after = withhold(copy.deepcopy(before), labels, units, seed=0)
    held, fitting = after.held_out(), after.rows(Role.FIT)
    tuned_on = np.setdiff1d(fitting, held)
    np.testing.assert_array_equal(after.roles, before.roles)
    assert not set(units[held]) & set(units[tuned_on])
    assert set(labels[held]) == set(labels[tuned_on]) == {0, 1, 2}
    assert len(held) / 2 == pytest.approx(min(len(fitting) / 4, np.clip(len(fitting) / 10, 40, 1000)), abs=3)
    assert set(after.folds[held]) == set(range(after.fold_count))


def test_progress_in_a_log_is_plain_lines_and_only_for_long_work(caplog):
    caplog.set_level(logging.INFO, "voltakit")
    for title, lines in (("Quick", 0), ("Tuning", 4)):
        with progress_bar(title, 100, lines) as advance:
            for _ in range(100):
                advance(1)
    assert caplog.messages == [f"Tuning: {done}% done, about 0:00 left." for done in (25, 50, 75)]
