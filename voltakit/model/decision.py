"""The last step of every exported file: from a head's readout to the outputs."""

from typing import final

import torch
from torch import Tensor, nn

from voltakit.arrays import Floats, NamedArrays
from voltakit.calibration.evidence import Readout
from voltakit.calibration.fitting import Constants
from voltakit.calibration.policy import Policy
from voltakit.model.conformal import conformal_scores
from voltakit.runtime.outputs import Outputs

MOST_ADAPTATION = 2.0  # of log T: only cues far outside the tuning rows' reach it


@final
class Decision(nn.Module):
    """Its constants are arguments, so that in an ONNX file they keep their names and can be set again."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.score, self.set_score = policy.score, policy.set_score

    def forward(
        self,
        logits: Tensor,
        cues: Tensor,
        signals: Tensor,
        excess: Tensor,
        temperature: Tensor,
        temperature_centre: Tensor,
        temperature_slopes: Tensor,
        score_centre: Tensor,
        score_weights: Tensor,
        unknown_threshold: Tensor,
        conformal_threshold: Tensor,
        score_offsets: Tensor,
        class_costs: Tensor,
        accept_threshold: Tensor,
    ) -> dict[str, Tensor]:
        adaptation = ((cues - temperature_centre) * temperature_slopes).sum(1, keepdim=True)
        row_temperature = temperature * adaptation.clamp(-MOST_ADAPTATION, MOST_ADAPTATION).exp()
        probabilities = (logits / row_temperature).softmax(1)
        # The cheapest answer has the largest probability × cost. With equal costs this is exactly the top logit.
        label = (logits + row_temperature * class_costs.log()).argmax(1)
        numbers = torch.ones_like(conformal_threshold).cumsum(0) - 1
        is_label = numbers == label[:, None].float()
        confidence = probabilities.masked_fill(~is_label, 0).sum(1)

        if self.score == "top-probability":
            # Summed from the other classes, as 1 − p rounds every confident row to the same score.
            doubt = probabilities.masked_fill(numbers == logits.argmax(1)[:, None].float(), 0).sum(1, keepdim=True)
            signals = doubt if signals.shape[1] == 1 else torch.cat([doubt, signals[:, 1:]], 1)
        ood_score = ((signals - score_centre) * score_weights).sum(1) + excess - (probabilities * score_offsets).sum(1)
        is_unknown = (ood_score > unknown_threshold) | ood_score.isnan() | ood_score.isinf()

        set_scores = conformal_scores(probabilities, self.set_score)
        prediction_set = (set_scores <= conformal_threshold) | is_label
        return {
            "probabilities": probabilities,
            "label": label.int(),
            "confidence": confidence,
            "ood_score": ood_score,
            "is_unknown": is_unknown,
            "prediction_set": prediction_set,
            "is_accepted": (confidence >= accept_threshold) & ~is_unknown,
            "set_scores": set_scores,
        }

    def decide(self, readout: Readout, constants: Constants) -> tuple[Outputs, Floats]:
        named = self(**tensors(readout), **tensors(constants))
        return Outputs.of(named), named["set_scores"].numpy()


def tensors(arrays: NamedArrays) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array) for name, array in vars(arrays).items()}
