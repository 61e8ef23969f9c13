import logging
import os

from fedspim.core.process import limit_threads  # Importing this package turns Flower's telemetry off.

# As the command line does, so that in-process results are bit-identical to its results.
os.environ["OMP_NUM_THREADS"] = "1"
limit_threads()
os.environ["CUDA_VISIBLE_DEVICES"] = ""  # GPU reductions are not deterministic.

import hypothesis
import pytest

from support import Processes, run_fedspim

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _restore_logger(monkeypatch):
    """Undo any `configure_logging` of a test, which would hide later messages from `caplog`."""
    logger = logging.getLogger("fedspim")
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "propagate", True)


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as process_stack:
        yield process_stack


@pytest.fixture(scope="session")
def default_run(tmp_path_factory):
    """Return the run directory and the completed process of `fedspim run` with no options."""
    working_directory = tmp_path_factory.mktemp("default")
    result = run_fedspim("run", cwd=working_directory)
    assert result.returncode == 0, result.stderr
    (run_directory,) = (working_directory / "runs").iterdir()
    return run_directory, result
