"""The modelling assumptions behind a report's figures, as sentences."""

from fedspim.config.groups import Settings
from fedspim.data.acquisition import is_measured_by_pilots
from fedspim.radio.geometry import ARRAY_ERRORS, is_ideal
from fedspim.report.runs import FinishedRun


def describe_run_assumptions(run: FinishedRun) -> list[str]:
    """Return the assumptions about the link, the training data and the metering of `run`."""
    summary = run.summary
    settings = run.settings.model_copy(update=summary.model_dump(include={"path_loss", "subcarriers"}))
    snr_description = f"The SNR is {settings.snr_db:g} dB a stream"
    return [
        *describe_link_assumptions(
            settings, summary.from_files, summary.estimates_from_files, snr_description, summary.probes
        ),
        _describe_training_data(settings, summary.from_files),
        f"Rates are for Gaussian symbols. SPIM takes {settings.paths} receive chains, and a single beam takes one.",
        "Every symbol of training arrives without error. Control messages count as bytes, and not as symbols.",
        f"For airtime, one user at a time has {settings.bandwidth_hz / 1e6:g} MHz at the capacity of its best beam.",
    ]


def describe_link_assumptions(
    settings: Settings, from_files: bool, estimates_from_files: bool, snr_description: str, probe_count: int = 0
) -> list[str]:
    """Return the assumptions about the channels, the hardware, the SNR and the channel state information.

    `snr_description` begins the sentence about the SNR. `probe_count` is 0 unless the model chooses beams from probes.
    """
    if from_files:
        source = "The channels are the users' own"
    elif settings.channel_model == "paper":
        source = f"The channels are the paper's: {settings.paths} paths in each user's sector"
    else:
        source = f"The channels come from the channel model “{settings.channel_model}”"
    if settings.path_loss is True:
        path_loss = "with their path loss"
        snr_description += " for the median channel"
    else:
        path_loss = "each scaled to unit norm, which hides any path loss" if from_files else "with no path loss"
    array = "" if from_files else f"{_describe_array(settings)} "
    phase_shifters = f"have {settings.phase_bits} bits" if settings.phase_bits else "can take any phase"
    return [
        f"{source}, {path_loss}.",
        f"{array}{_describe_band(settings.subcarriers)}, and the phase shifters {phase_shifters}.",
        f"{snr_description}, with the array gain included.",
        *_describe_channel_state(settings, estimates_from_files, probe_count),
    ]


def _describe_training_data(settings: Settings, from_files: bool) -> str:
    if is_measured_by_pilots(settings):
        return f"Users train on denoised estimates, each from a sweep of N_T pilots of {settings.pilot_length} symbols."
    if from_files and settings.train_on == "estimates":
        return "Users train on their files' channels, which are denoised first if they are estimates."
    return f"Users train on {'their files as they are' if from_files else 'noisy copies of exact channels'}."


def _describe_array(settings: Settings) -> str:
    errors = ", ".join(f"{key} = {value:g}" for key in ARRAY_ERRORS if (value := getattr(settings, key)))
    calibration = "ideal" if is_ideal(settings) else f"uncalibrated ({errors})"
    if settings.tx_rows == 1:
        geometry = f"line array of {settings.tx_antennas}"
    else:
        geometry = f"planar array of {settings.tx_rows} × {settings.tx_antennas // settings.tx_rows}"
    return f"The base station has an {calibration} {geometry} antennas."


def _describe_band(subcarriers: int) -> str:
    if subcarriers == 1:
        return "The link is narrowband"
    return f"{subcarriers:,} subcarriers share each analog beam and its index, each has its own F_BB"


def _describe_channel_state(settings: Settings, estimates_from_files: bool, probe_count: int) -> list[str]:
    if probe_count:
        source = f"the powers of {probe_count} probes, and each chosen beam is then sent once for its combiner"
    elif estimates_from_files:
        source = "the files' estimates"
    elif settings.pilot_length:
        source = "a sweep of N_T pilots, which each antenna of a user hears"
    else:
        source = f"estimates at {settings.estimate_snr_db:g} dB"
    if not settings.pilot_length:
        return [
            f"Beams are chosen from {source}. The pilots for those are not counted.",
            "The base station knows the effective channel of the chosen beams exactly, and computes F_BB from it.",
        ]
    return [
        f"A pilot is {settings.pilot_length:,} symbols long. Beams are chosen from {source}.",
        "One pilot on each chosen beam measures the effective channel, and F_BB is its regularized inverse. Feedback "
        f"arrives without error or delay. A coherence block has {settings.coherence_symbols:,} symbols.",
    ]
