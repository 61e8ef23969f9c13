"""Errors for a round that cannot be completed. They distinguish divergence from faulty and absent users."""

from collections.abc import Collection, Mapping

from fedspim.config.groups import Settings
from fedspim.core.errors import FedspimError
from fedspim.server.update_validation import EXCESSIVE_NORM, NOT_FINITE


def create_divergence_error(settings: Settings, round_number: int, symptom: str) -> FedspimError:
    """Return an error that names `symptom` and the settings to lower."""
    return FedspimError(f"training diverged in round {round_number}: {symptom}. {_describe_remedy(settings)}")


def create_quorum_error(
    settings: Settings, round_number: int, attempt_count: int, replied: Collection[int], rejected: Mapping[int, str]
) -> FedspimError:
    """Return the error of a round below its quorum. `rejected` covers those that `replied` with no valid update."""
    diverged = {user: reason for user, reason in rejected.items() if reason in (NOT_FINITE, EXCESSIVE_NORM)}
    if 2 * len(diverged) > len(replied):
        reasons = ", ".join(sorted(set(diverged.values())))
        symptom = f"{len(diverged)} of {len(replied)} replies were rejected ({reasons})"
        return create_divergence_error(settings, round_number, symptom)
    causes = "; ".join(f"user {user}: {reason}" for user, reason in sorted(rejected.items()))
    message = f"round {round_number} fell short of its quorum {attempt_count} times: "
    message += causes or "no answer within round_timeout"
    if diverged:
        message += f". Unless those users are faulty, training has diverged. {_describe_remedy(settings)}"
    return FedspimError(message)


def _describe_remedy(settings: Settings) -> str:
    remedy = f"Start a new run with a learning_rate below {settings.learning_rate:g}"
    if settings.algorithm == "fedadam":
        remedy += f", or a server_learning_rate below {settings.server_learning_rate:g}"
    if settings.algorithm == "fedprox":
        remedy += f", or a proximal_weight below {settings.proximal_weight:g}"
    return remedy
