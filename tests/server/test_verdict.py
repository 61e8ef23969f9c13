"""`learned` says whether training improved the model, whichever baseline is ahead."""

import pytest

from fedspim.runs.reader import RunReader
from fedspim.server.verdict import check_learning
from fedspim.tasks.factory import create_task
from support import ROOT

RUN = RunReader(ROOT / "tests/data/run_format_3")


@pytest.mark.parametrize(
    ("first_quality", "quality", "loss", "expected_learned", "expected_warnings"),
    [
        (0.4, 0.6, 5.0, True, ["is ahead"]),
        (0.4, 0.6, 9.9, True, ["is ahead"]),
        (0.93, 0.94, 5.0, True, []),
        (0.93, 0.93, 9.9, False, ["did not learn"]),
        (0.4, 0.4, 5.0, False, ["did not learn", "is ahead"]),
    ],
)
def test_learning_and_a_leading_baseline_are_judged_apart(
    first_quality, quality, loss, expected_learned, expected_warnings
):
    summary = RUN.read_outcome().model_copy(
        update={
            "held_out_quality": quality,
            "held_out_model_based_rate": 1.0,
            "held_out_equal_cost_rate": 0.95,
            "untrained_validation_loss": 10.0,
            "validation_loss": loss,
        }
    )
    rows = [RUN.read_rounds()[0].model_copy(update={"round_quality": value}) for value in (first_quality, quality)]
    learned, warnings = check_learning(summary, rows, create_task(RUN.settings).describe_shortfall(summary))
    assert learned is expected_learned
    assert len(warnings) == len(expected_warnings)
    assert all(text in warning for text, warning in zip(expected_warnings, warnings, strict=True))
