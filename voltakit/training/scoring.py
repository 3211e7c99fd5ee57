"""A method's trained heads, with the OOD score that suits the user's data. `train` and `compare` share this."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from voltakit.calibration.policy import Policy
from voltakit.data.splits import Role
from voltakit.data.units import count_units
from voltakit.methods.registry import Method
from voltakit.model.backbones import Backbone
from voltakit.model.head import TrainedHead
from voltakit.run.plan import Plan
from voltakit.training.examples import WEIGHTS, Catch, Examples, gross_outliers, learn_examples, teach_likeness
from voltakit.training.heads import train_heads
from voltakit.training.loop import Trainer
from voltakit.training.neighbours import choose_shares

FEW_PHOTOS = 60


@dataclass(frozen=True)
class ScoredHeads:
    heads: list[TrainedHead]
    policy: Policy
    catch: Catch | None


def train_scored_heads(
    method: Method,
    trainers: list[Trainer],
    plan: Plan,
    changes: dict[str, Any],
    examples: Examples | None,
    backbone: Backbone | None,
) -> ScoredHeads:
    policy = method.policy(len(trainers[0].rows), **changes)
    heads, catch, gross = train_heads(method.build, trainers, policy.score == "joined"), None, []
    if backbone is not None and policy.score == "joined":
        outliers = partial(gross_outliers, backbone, trainers[0].device)
        shares = choose_shares(method.build, trainers[0], plan, not backbone.is_tuned, lambda: outliers().features)
        policy = replace(policy, signal_shares=shares)
        if count_units(plan.units[plan.split.rows(Role.FIT)]) < FEW_PHOTOS:
            teach_likeness(heads, plan, gross := [outliers()])
            policy = replace(policy, example_weight=WEIGHTS[-1])
    if examples is not None:
        policy, catch = learn_examples(heads, plan, policy, examples, gross)
    return ScoredHeads(heads, policy, catch)
