"""Label weights for history in which a live policy left some rows unlabelled."""

from dataclasses import dataclass

import numpy as np

from triage.arrays import BoolArray, CategoricalColumn, FloatArray
from triage.history.file import History

_MIN_UNLABELLED_ROWS = 20


@dataclass(frozen=True, slots=True)
class WeightedLabels:
    """Each row's label and weight. `weight` is 0 if the label is unknown or excluded."""

    label: FloatArray
    weight: FloatArray
    holdout_count: int
    immature_count: int
    """Labels excluded because they are in the recent period where only chargebacks are known."""
    only_chargebacks: bool
    """True if that period covers the whole file."""
    unlabelled_decline_count: int
    """Unlabelled declines that no holdout represents."""


def compute_label_weights(history: History) -> WeightedLabels:
    """Return the labels of `history` with their weights.

    A labelled row has weight 1. A holdout has an inverse-probability weight, so that it also
    represents the unlabelled declines.
    """
    is_labelled = ~np.isnan(history.label)
    label = history.label if is_labelled.all() else np.where(is_labelled, history.label, 0.0)
    declined = _match_text(history, "action", "decline", "declined")
    by_verdict = _match_text(history, "reason", "verdict")

    mature_count = len(history)
    immature_count = 0
    if "action" in history.columns:
        mature_count = _count_mature_rows(label, is_labelled, approved=~declined & ~by_verdict)
    if mature_count:
        immature_count = int(is_labelled[mature_count:].sum())
        is_labelled[mature_count:] = False
    weight = (
        np.broadcast_to(1.0, len(label)) if is_labelled.all() else is_labelled.astype(np.float64)
    )

    unlabelled_count = int((declined & ~is_labelled)[: mature_count or None].sum())
    chance = _read_holdout_chances(history)
    holdout_rows = np.flatnonzero(is_labelled & (chance <= 1))
    if len(holdout_rows) and (unlabelled_count or not (declined & ~by_verdict).any()):
        weight = weight.copy()
        # Declines by verdict were never eligible for the holdout. Other declines were, so those
        # with a label count once themselves, and are subtracted from the holdouts' extra weight.
        decline_labels = label[declined & is_labelled & ~by_verdict]
        for label_value in (0, 1):
            rows = holdout_rows[label[holdout_rows] == label_value]
            if (extra_weight := 1 / chance[rows] - 1).any():
                labelled_share = (decline_labels == label_value).sum() / extra_weight.sum()
                weight[rows] += extra_weight * max(1 - labelled_share, 0)
    unrepresented_count = 0 if len(holdout_rows) else unlabelled_count
    return WeightedLabels(
        label, weight, len(holdout_rows), immature_count, not mature_count, unrepresented_count
    )


def find_unlabelled_range(
    score: FloatArray, weight: FloatArray, declined: BoolArray
) -> tuple[int, float] | None:
    """Return the row count and minimum `score` of a high range without labels, or None.

    The range is the unlabelled `declined` rows, if they are the majority of declines and no
    `weight` exceeds 1. Otherwise it is the rows above the highest labelled score, if there are too
    many to be unlabelled by chance.
    """
    is_labelled = weight > 0
    if not is_labelled.any():
        return None
    unlabelled_declines = declined & ~is_labelled
    if weight.max() <= 1 and unlabelled_declines.sum() > declined.sum() / 2:
        return int(unlabelled_declines.sum()), float(score[unlabelled_declines].min())
    above_labels = score > score[is_labelled].max()
    # Labels are sparsest among holdouts, and sparser still if some rows are immature.
    rows_per_label = max(
        len(score) / is_labelled.sum(), weight.max() * max(len(score) / weight.sum(), 1)
    )
    if above_labels.sum() >= max(_MIN_UNLABELLED_ROWS, 10 * rows_per_label):
        return int(above_labels.sum()), float(score[above_labels].min())
    return None


def compute_live_decline_mask(history: History) -> BoolArray:
    """Return the mask of rows in `history` that the live rule declined or held out."""
    declined = _match_text(history, "action", "decline", "declined")
    return (declined & ~_match_text(history, "reason", "verdict")) | (
        _read_holdout_chances(history) <= 1
    )


def _match_text(history: History, field: str, *values: str) -> BoolArray:
    """Return the mask of rows whose lowercase text in `field` is one of `values`."""
    if not isinstance(names := history.columns.get(field), CategoricalColumn):
        return np.zeros(len(history), dtype=bool)
    matches = [(name or "").lower() in values for name in names.categories]
    return np.array(matches, dtype=np.bool_)[names.codes]


def _read_holdout_chances(history: History) -> FloatArray:
    chance = history.get_numbers("holdout_chance")
    if len(invalid_rows := np.flatnonzero((chance <= 0) | (chance > 1))):
        raise history.make_error(
            invalid_rows.tolist(), "holdout_chance", "must be above 0 and at most 1"
        )
    return chance


def _count_mature_rows(label: FloatArray, is_labelled: BoolArray, approved: BoolArray) -> int:
    """Return the number of rows before the period in which only chargebacks have labels.

    Including that period would overestimate the fraud rate, as all its labels are fraud.
    """
    # The immature period starts where labelled minus unlabelled approvals, cumulated, peaks.
    labelled_surplus = np.cumsum(
        (approved & is_labelled).astype(np.int64) - (approved & ~is_labelled)
    )
    labelled_surplus = np.append(0, labelled_surplus)
    start = len(label) - int(np.argmax(labelled_surplus[::-1]))
    recent_labels = label[start:][(approved & is_labelled)[start:]]
    if recent_labels.sum() * 2 < len(recent_labels):
        return len(label)
    if not (is_labelled[:start] & approved[:start] & (label[:start] == 0)).any():
        return 0 if len(recent_labels) else len(label)
    return start
