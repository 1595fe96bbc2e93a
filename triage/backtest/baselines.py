"""Baseline strategies to compare the policy with, and the split for fitting thresholds."""

from dataclasses import dataclass

import numpy as np

from triage.analysis.capacity import places
from triage.analysis.sample import Sample, at_threshold
from triage.arrays import CodeArray, FloatArray
from triage.backtest.replay import Replay
from triage.decisions.actions import Action

STRATEGY_TITLES = {
    "policy": "This policy",
    "approve_all": "Approve all",
    "threshold_0_5": "Threshold 0.5",
    "best_threshold": "Best single threshold",
    "best_f1": "Threshold with the best F1",
    "no_review": "No review",
    "first_come": "Review first come",
    "top_k_by_score": "Review top k by score, in hindsight",
    "hindsight_top_k": "Review top k by gain, in hindsight",
}


@dataclass(frozen=True, slots=True)
class SampleSplit:
    """A train/test split: parameters are fitted on `earlier` and evaluated on `later`."""

    earlier: slice
    later: slice

    @property
    def is_interleaved(self) -> bool:
        return self.later.step is not None


def compute_alternative_actions(replay: Replay) -> dict[str, CodeArray]:
    """Return the actions of the policy in `replay`, and of each baseline that needs no fitting."""
    decisions = replay.decisions
    band_rows = replay.band_rows
    probability = decisions.transactions.probability
    two_way_action = decisions.two_way_action
    actions = {
        "policy": decisions.action,
        "approve_all": np.broadcast_to(np.int8(Action.APPROVE), len(probability)),
        "threshold_0_5": at_threshold(probability, 0.5),
    }
    if replay.policy.review:
        actions["no_review"] = two_way_action
    if replay.windows[0].reviews is None:
        return actions

    def merge_band_action(band_action: CodeArray) -> CodeArray:
        action = two_way_action.copy()
        action[band_rows] = band_action
        return action

    def review_top_k(priority: FloatArray) -> CodeArray:
        slot_counts = np.array([window.reviews for window in replay.windows])[
            replay.band_window_indices
        ]
        is_selected = places(replay.band_window_indices, priority[band_rows]) < slot_counts
        return merge_band_action(
            np.where(is_selected, np.int8(Action.REVIEW), two_way_action[band_rows])
        )

    return actions | {
        "first_come": merge_band_action(replay.replay_band(rank_by="arrival")),
        "top_k_by_score": review_top_k(probability),
        "hindsight_top_k": review_top_k(decisions.gain),
    }


def split_sample(sample: Sample, has_timestamps: bool) -> SampleSplit | None:
    """Split `sample` at its middle labelled row. Return None if a half lacks either class.

    A file without timestamps may be sorted by score or label. If one half of such a file has over
    75% of the frauds, it is split into even and odd rows instead.
    """
    is_labelled = sample.weight > 0
    middle = len(sample) // 2
    if is_labelled.any() and not is_labelled.all():
        middle = int(np.flatnonzero(is_labelled)[is_labelled.sum() // 2])
    split = SampleSplit(slice(0, middle), slice(middle, None))
    if not has_timestamps:
        frauds = sample.frauds
        if not 0.25 * frauds.sum() <= frauds[:middle].sum() <= 0.75 * frauds.sum():
            split = SampleSplit(slice(0, None, 2), slice(1, None, 2))
    has_both_labels = sample[split.earlier].has_both_labels and sample[split.later].has_both_labels
    return split if has_both_labels else None
