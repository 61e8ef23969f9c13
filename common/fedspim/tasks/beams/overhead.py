"""The symbol counts that a run is compared with: the raw upload, and the paper's formulas."""

from collections.abc import Sequence

from fedspim.config.groups import Settings
from fedspim.federation.messages import DatasetInfo

BLOCK_SYMBOLS = 1000  # The paper's transmission block
# The paper's network: N_CL convolutions of N_SF filters of W_x × W_y on C input planes, and N_FCL hidden units.
_CONVOLUTION_COUNT = 3
_INPUT_PLANES = 3
_FILTER_COUNT = 128
_KERNEL_SIZE = 3 * 3
_HIDDEN_UNITS = 1024


def count_centralized_symbols(settings: Settings, datasets: Sequence[DatasetInfo] | None = None) -> int:
    """Return the paper's T_CL = (3 N_T N_R + 2 N_T U + N_R) D, which uploads all D noisy copies with their labels."""
    return settings.copies_per_channel * sum(
        (3 * dataset.entries + 2 * dataset.tx_antennas * settings.users + dataset.rx_antennas) * dataset.channels
        for dataset in datasets or _describe_simulated_datasets(settings)
    )


def count_raw_upload_symbols(settings: Settings, datasets: Sequence[DatasetInfo] | None = None) -> int:
    """Return 2 K N_R N_T for each training channel. The base station could make the copies and the labels itself."""
    datasets = datasets or _describe_simulated_datasets(settings)
    return sum(2 * dataset.entries * dataset.get_training_count(settings) for dataset in datasets)


def count_paper_parameters(dropout: float) -> int:
    """Return the paper's P = N_CL C N_SF W_x W_y + κ N_SF W_x W_y N_FCL, with κ = 1 − `dropout`."""
    retained_units = round((1 - dropout) * _HIDDEN_UNITS)
    return (_CONVOLUTION_COUNT * _INPUT_PLANES + retained_units) * _FILTER_COUNT * _KERNEL_SIZE


def count_paper_federated_symbols(settings: Settings) -> int:
    """Return the paper's T_FL = 2 P T U, for its own network."""
    return 2 * count_paper_parameters(settings.dropout) * settings.rounds * settings.users


def _describe_simulated_datasets(settings: Settings) -> list[DatasetInfo]:
    sizes = settings.model_dump(include={"rx_antennas", "tx_antennas", "subcarriers"})
    return [DatasetInfo(channels=settings.channels_per_user, from_file=False, **sizes)] * settings.users
