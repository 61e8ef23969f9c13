"""Judge whether training improved the model, and apart from that, whether a baseline is ahead of it."""

from collections.abc import Sequence

from fedspim.storage.records import Round, Summary

_MIN_LOSS_REDUCTION = 0.05  # Relative to the untrained model's held-out loss.
_MIN_QUALITY_GAIN = 0.02  # About the noise of the round quality on files, where each round scores other sub-networks.


def check_learning(summary: Summary, rows: Sequence[Round], shortfall: str | None) -> tuple[bool | None, list[str]]:
    """Return `learned`, which is None if nothing was measured, and the warnings about it.

    A run has learned if its round quality rose, or if its held-out loss fell. The loss alone does not count while the
    quality stays flat and far below a baseline, which the task's `shortfall` warning says.
    """
    round_qualities = [row.round_score for row in rows if row.round_score is not None]
    score_name, samples = ("Top-1", "sweeps") if summary.measured_beams else ("round quality", "channels")
    evidence = {}
    if len(round_qualities) > 1:
        first, *_, last = round_qualities
        evidence[f"its {score_name} went from {first:.2f} to {last:.2f}"] = last - first > _MIN_QUALITY_GAIN
    before = summary.untrained_validation_loss
    after = summary.validation_loss
    if before is not None and after is not None:
        has_fallen = before - after > _MIN_LOSS_REDUCTION * abs(before)
        if not (has_fallen and evidence and shortfall):
            evidence[f"its loss on held-out {samples} went from {before:.3g} to {after:.3g}"] = has_fallen
    learned = any(evidence.values()) if evidence else None
    warnings = [f"This run did not learn: {', and '.join(evidence)}."] if learned is False else []
    return learned, warnings + ([shortfall] if shortfall else [])
