from types import SimpleNamespace

import pytest

from fedspim.config.groups import Settings
from fedspim.core.errors import FedspimError
from fedspim.report.runs import load_run
from fedspim.workflows.reproduce.claims import _check_overhead, _check_paper_network, _check_paper_variants
from fedspim.workflows.reproduce.command import reproduce_paper
from fedspim.workflows.reproduce.runs import PAPER_KEYS, VARIANTS, create_run_plans
from support import ROOT, resolve_settings

STORED_RUN = ROOT / "tests/data/run_format_1"


def test_paper_network_inherits_only_rounds_and_batch_size():
    settings = resolve_settings("lean")
    plans = create_run_plans(settings, None, paper_network=True)
    planned_settings = [Settings(**settings.model_dump() | plans[key].overrides) for key in PAPER_KEYS.values()]
    assert planned_settings == [
        resolve_settings("paper", None, ["rounds=2", "batch_size=8", f"dropout={dropout}"]) for dropout in (0.5, 0, 0.5)
    ]


def test_claims_are_not_run_without_paper_network():
    study = SimpleNamespace(settings=resolve_settings("lean"), runs={})
    assert create_run_plans(study.settings, None, paper_network=False) == VARIANTS
    claims = [*_check_paper_network(study), _check_paper_variants(study)]
    assert [claim.verdict for claim in claims] == ["not run"] * 4


def test_formulas_are_judged_at_paper_settings():
    runs = {key: load_run(STORED_RUN, key) for key in ("federated", "no_dropout")}
    claims = _check_overhead(SimpleNamespace(settings=Settings(rounds=10, users=2, dropout=0.25), runs=runs))
    formula_claims = [claim for claim in claims if "480 million" in claim.claim or "600,192" in claim.claim]
    assert [claim.verdict for claim in formula_claims] == ["holds"] * 2


@pytest.mark.parametrize(
    ("overrides", "paper_run", "message"),
    [
        ({"paths": 3}, None, "paths = 2, not 3"),
        ({"subcarriers": 2}, None, "subcarriers = 1, not 2"),
        ({}, STORED_RUN, "--preset paper"),
    ],
)
def test_invalid_input_is_rejected_before_writing(tmp_path, overrides, paper_run, message):
    with pytest.raises(FedspimError, match=message):
        reproduce_paper(Settings(**overrides), tmp_path / "out", paper_run)
    assert not (tmp_path / "out").exists()
