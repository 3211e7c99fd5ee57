"""Every registered method trains, exports and behaves; each is also checked against a reference."""

import numpy as np
import pytest
import torch
from scipy import special, stats
from sklearn.covariance import ShrunkCovariance
from torch.distributions import Dirichlet, kl_divergence

import voltakit
from voltakit.data.load import load_dataset
from voltakit.methods import hyperbolic
from voltakit.methods.evidential import evidential_loss
from voltakit.methods.registry import METHODS
from voltakit.methods.softmax import Softmax
from voltakit.methods.stack import Stack
from voltakit.methods.swag import RANK, Moments
from voltakit.methods.taylor_sensus import TaylorSensus
from voltakit.model.conformal import conformal_scores
from voltakit.model.distance import ClassDistance
from voltakit.model.network import average_samples
from voltakit.model.specs import Shape
from voltakit.targets.registry import open_model
from voltakit.training import heads
from voltakit.training.loop import Recipe

SAMPLED = ["mc-dropout", "swag", "ensemble", "epinet"]
SHAPE = Shape(inputs=6, classes=4, hidden=(16, 12), embedding=8)


@pytest.fixture(scope="module", params=METHODS)
def trained(request, table, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:  # one short recipe and few folds keep thirteen methods quick
        patch.setattr(
            heads, "TABLE_RECIPES", [Recipe(hidden=(32, 32), epochs=1, noise=0.3, fewest_steps=80, learning_rate=0.01)]
        )
        patch.setattr("voltakit.data.splits.TEN_FOLDS_BELOW", 0)
        result = voltakit.train(table, label="kind", method=request.param, out=tmp_path_factory.mktemp("m") / "run")
    return result, [voltakit.export(result.run, format=kind) for kind in ("onnx", "torchscript")]


def test_each_method_learns_and_ships(trained, table):
    result, exports = trained
    assert result.test.accuracy > 0.8
    assert result.test.nll < 0.5
    assert max(export.verification.largest_difference for export in exports) < 1e-4

    rows = load_dataset(table, label="kind").inputs.values[:50]
    rows[0, 0] = 1e6
    for export in exports:
        model = open_model(export.path)
        first, again, alone = model(rows), model(rows), model(rows[7:8])
        np.testing.assert_array_equal(first.probabilities, again.probabilities)
        np.testing.assert_allclose(alone.probabilities[0], first.probabilities[7], atol=1e-5)
        assert np.isfinite(first.probabilities).all()
        assert first.is_unknown[0]
        if result.method in SAMPLED:  # their score is the disagreement between samples
            assert first.ood_score[1:].mean() > 1e-4


@pytest.fixture(scope="module")
def aurocs(tmp_path_factory):
    """Of every method, on clusters of features against other clusters of the same scale."""
    folder, rng, labels = tmp_path_factory.mktemp("clusters"), np.random.default_rng(0), np.arange(400) % 5
    centres = 0.6 * rng.normal(size=(10, 128))
    for name, first in (("familiar", 0), ("other", 5)):
        np.savez(folder / f"{name}.npz", features=centres[first + labels] + rng.normal(size=(400, 128)), labels=labels)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(heads, "EMBEDDING_RECIPES", [Recipe((64,), 1, 0.3, fewest_steps=100, learning_rate=0.01)])
        patch.setattr("voltakit.data.splits.TEN_FOLDS_BELOW", 0)
        result = voltakit.compare(
            folder / "familiar.npz", ood=folder / "other.npz", methods=list(METHODS), seeds=1, timing=False
        )
    return {method.name: method.mean("auroc:other.npz") for method in result.methods}


@pytest.mark.parametrize("method", METHODS)
def test_each_methods_score_tells_classes_that_it_never_saw(method, aurocs):
    # These classes are learned so well that SWAG's iterates hardly move, which leaves its samples little to differ on.
    assert aurocs[method] > (0.65 if method == "swag" else 0.9)


def test_no_method_remembers_its_device(trained):
    import zipfile

    with zipfile.ZipFile(trained[1][1].path) as archive:
        code = b"".join(archive.read(name) for name in archive.namelist() if name.endswith(".py"))
    assert b"def forward" in code
    assert b'device("cpu")' not in code


@pytest.mark.parametrize(("rows", "size"), [(2000, 5), (14_000, 259)])  # the wide one is whitened in blocks
def test_distance_matches_scikit_learn(rows, size):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 3, rows)
    points = (
        rng.normal(size=(rows, size)) @ rng.normal(size=(size, size)) + 100 + 3 * rng.normal(size=(3, size))[labels]
    )
    means = np.stack([points[labels == k].mean(0) for k in range(3)])
    shared = ShrunkCovariance(shrinkage=0.01).fit(points - means[labels])
    queries = 100 + 4 * rng.normal(size=(20, size))
    wanted = np.min([shared.mahalanobis(queries - mean) for mean in means], 0)
    overall = shared.covariance_ + np.cov(means[labels].T, bias=True)
    centred = queries - points.mean(0)

    batches = zip(torch.tensor(points).float().split(300), torch.tensor(labels).split(300), strict=True)
    distance, relative = ClassDistance.fit(batches, classes=4)(torch.tensor(queries).float())
    np.testing.assert_allclose(distance, wanted, rtol=1e-3)
    np.testing.assert_allclose(relative, wanted - (centred @ np.linalg.inv(overall) * centred).sum(1), atol=0.05)


def test_distance_survives_few_rows_dead_columns_and_scale():
    torch.manual_seed(0)
    points, queries, labels = torch.randn(20, 512), torch.randn(30, 512) * torch.rand(30, 1), torch.arange(20) % 2
    points[:, 100:200] = 0
    plain, scaled = (ClassDistance.fit([(points * k, labels)], 2)(queries * k)[0] for k in (1, 1000))
    assert plain.isfinite().all()
    assert torch.equal(plain.argsort(), scaled.argsort())


def test_samples_average_probabilities_and_score_mutual_information():
    logits = 3 * torch.randn(7, 5, 4, generator=torch.Generator().manual_seed(0))
    each = special.softmax(logits.numpy(), 2)
    verdict = average_samples(logits, logits[0])
    np.testing.assert_allclose(verdict.logits.softmax(1), each.mean(0), atol=1e-6)
    information = stats.entropy(each.mean(0), axis=1) - stats.entropy(each, axis=2).mean(0)
    np.testing.assert_allclose(verdict.score, information, atol=1e-5)


@torch.no_grad()
def test_a_stack_computes_each_of_its_networks():
    torch.manual_seed(0)
    networks, inputs = [Softmax(SHAPE).eval() for _ in range(3)], torch.randn(5, 6)
    for network in networks:
        network.encoder.hidden[1].weight.normal_()
    logits, _ = Stack(networks).eval()(inputs[None])
    torch.testing.assert_close(logits, torch.stack([network(inputs).logits for network in networks]))


def test_swag_samples_have_the_papers_covariance():
    torch.manual_seed(0)
    iterates = torch.randn(40, 3) @ torch.randn(3, 3)
    moments = Moments(3, torch.device("cpu"))
    for iterate in iterates:
        moments.add(iterate)
    deviations = (iterates - iterates.cumsum(0) / torch.arange(1, 41)[:, None])[-RANK:]
    wanted = (iterates.var(0, correction=0).diag() + deviations.T @ deviations / (RANK - 1)) / 2
    samples = torch.stack([moments.sample() for _ in range(6000)])
    torch.testing.assert_close(samples.T.cov(), wanted, atol=0.06 * float(wanted.max()), rtol=0)


def test_ball_distance_matches_the_moebius_form():
    torch.manual_seed(0)
    tangent, c = torch.randn(6, 4).double() * 0.4, hyperbolic.CURVATURE
    x, y = -hyperbolic.to_ball(tangent[:3]), hyperbolic.to_ball(tangent[3:])
    xy, xx, yy = ((a * b).sum(1, keepdim=True) for a, b in ((x, y), (x, x), (y, y)))
    added = ((1 + 2 * c * xy + c * yy) * x + (1 - c * xx) * y) / (1 + 2 * c * xy + c**2 * xx * yy)
    wanted = 2 / c**0.5 * torch.atanh(c**0.5 * added.norm(dim=1))
    torch.testing.assert_close(hyperbolic.ball_distances(-x, y).diag(), wanted)
    torch.testing.assert_close(hyperbolic.ball_distances(y, y[:1] * 0)[:, 0], 2 * tangent[3:].norm(dim=1))


def test_evidential_loss_is_the_expected_nll_plus_the_dirichlet_divergence():
    torch.manual_seed(0)
    alpha, label = torch.tensor([[4.0, 2.0, 1.5]]), torch.tensor([0])
    expected_nll = -Dirichlet(alpha).sample((200_000,))[..., 0].log().mean()
    divergence = kl_divergence(Dirichlet(torch.tensor([1.0, 2.0, 1.5])), Dirichlet(torch.ones(3)))
    torch.testing.assert_close(evidential_loss(alpha, label, 0.5), expected_nll + 0.5 * divergence, atol=0.005, rtol=0)


@torch.no_grad()
def test_taylor_variance_is_that_of_noised_logits():
    torch.manual_seed(0)
    network, hidden = TaylorSensus(SHAPE), torch.randn(1, 8)
    network.output_noise.bias.fill_(-50)
    of_hidden, of_logits = network.variances(hidden)
    sampled = network.classify(hidden + of_hidden.sqrt() * torch.randn(100_000, 8)).var(0)
    torch.testing.assert_close(of_logits[0], sampled, rtol=0.02, atol=0)


@pytest.mark.parametrize(
    ("kind", "wanted"),
    [("lac", [0.8, 0.5, 0.95, 0.75]), ("aps", [0.85, 0.25, 0.975, 0.625]), ("raps", [0.86, 0.25, 0.995, 0.625])],
)
def test_conformal_scores_by_hand(kind, wanted):
    np.testing.assert_allclose(conformal_scores(torch.tensor([[0.2, 0.5, 0.05, 0.25]]), kind)[0], wanted, atol=1e-6)
