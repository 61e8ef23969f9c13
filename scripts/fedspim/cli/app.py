"""The command line. Each command imports its dependencies lazily, so that `--help` and `log` start fast."""

import logging
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from fedspim.cli.credentials_app import credentials_app
from fedspim.cli.design_command import design
from fedspim.cli.options import (
    AssignmentsOption,
    DataOptions,
    OutputDirectoryOption,
    PluginOptions,
    ResumeOption,
    SettingsOptions,
    SplitDataOptions,
    UserCountOption,
    expand_option_groups,
    merge_flags,
)
from fedspim.cli.process import run_command
from fedspim.core.errors import FedspimError
from fedspim.federation.address import DEFAULT_ADDRESS, DEFAULT_MIN_BATCH_SIZE, DEFAULT_WAIT_SECONDS, Address

logger = logging.getLogger(__name__)

InsecureOption = Annotated[bool, typer.Option("--insecure", help="Allow unencrypted traffic beyond loopback.")]

app = typer.Typer(
    help="Federated dropout learning for hybrid beamforming with spatial path index modulation.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    suggest_commands=False,  # click adds its own suggestion.
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.command("run")
@expand_option_groups
def train_federated(
    options: SettingsOptions, data: SplitDataOptions, out: OutputDirectoryOption = None, resume: ResumeOption = False
) -> None:
    """Train with a base station and its users on this machine."""
    request = options.resolve_config(data.create_source())
    from fedspim.evaluation.prefetch import prefetch_baselines

    is_simulated_cell = not (resume or request.data or request.values.get("measured_beams"))
    with prefetch_baselines(request.resolve_settings()) if is_simulated_cell else nullcontext():
        from fedspim.cli.launcher import run_locally

        run_locally(request, out, resume)


@app.command("server")
@expand_option_groups
def start_server(
    options: SettingsOptions,
    out: OutputDirectoryOption = None,
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where users connect.")] = DEFAULT_ADDRESS,
    credentials: Annotated[
        Path | None, typer.Option(metavar="DIR", help="From `fedspim credentials create`. Turns TLS on.")
    ] = None,
    resume: ResumeOption = False,
    insecure: InsecureOption = False,
) -> None:
    """Start a base station, and train once its users have joined."""
    request = options.resolve_config().require_no_data()
    address = Address.parse(listen)
    if credentials and insecure:
        raise FedspimError("give --credentials or --insecure, not both")
    from fedspim.server.admission import StoredServerCredentials

    server_credentials = StoredServerCredentials(credentials) if credentials else None
    from fedspim.cli.launcher import run_server

    run_server(request, out, resume, address, server_credentials, insecure)


@app.command("client")
@expand_option_groups
def start_client(
    plugins: PluginOptions,
    data: DataOptions,
    server: Annotated[str, typer.Option(metavar="HOST:PORT", help="The base station.")] = DEFAULT_ADDRESS,
    credential: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="This user's file, or a directory of them, to use one that is free."),
    ] = None,
    wait: Annotated[
        int, typer.Option(metavar="SECONDS", min=0, max=10**6, help="How long to wait to be admitted, each time.")
    ] = DEFAULT_WAIT_SECONDS,
    min_batch_size: Annotated[
        int, typer.Option(metavar="N", min=1, help="With --data, refuse updates from fewer distinct samples.")
    ] = DEFAULT_MIN_BATCH_SIZE,
    insecure: InsecureOption = False,
) -> None:
    """Join a base station as one user. It gives the user its index and the scenario.

    Updates reveal much about --data: see "What the base station learns" in docs/two-machines.md.
    """
    if credential and insecure:
        raise FedspimError("give --credential or --insecure, not both")
    from fedspim.storage.credentials import read_credentials

    address = Address.parse(server)
    credentials = read_credentials(credential) if credential else []
    source = data.create_source()
    from fedspim.client.connection import run_client
    from fedspim.client.flower_client import prepare_client

    identity = prepare_client(source, plugins.plugin or (), min_batch_size)
    run_client(address, credentials, wait, identity, insecure)


@app.command("centralized")
@expand_option_groups
def train_centralized(options: SettingsOptions, data: SplitDataOptions, out: OutputDirectoryOption = None) -> None:
    """Train the same model on the pooled data: the baseline."""
    request = options.resolve_config(data.create_source())
    from fedspim.cli.launcher import run_centralized

    run_centralized(request, out)


@app.command("sweep")
@expand_option_groups
def sweep_settings(
    options: SettingsOptions,
    data: SplitDataOptions,
    out: OutputDirectoryOption = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B,…", help="A setting, or preset, to vary. Repeatable. Default: every technique."),
    ] = None,
    seeds: Annotated[int, typer.Option(metavar="N", min=1, max=1000, help="How many, from --seed upwards.")] = 3,
) -> None:
    """Train over a grid of settings and seeds, and chart quality against symbols and bytes."""
    request = options.resolve_config(data.create_source())
    from fedspim.workflows.sweep.command import run_sweep
    from fedspim.workflows.sweep.grid import build_sweep_points

    result = run_sweep(build_sweep_points(request, vary or [], seeds), request.data, out)
    logger.info(f"Report: {result.report_path}")
    if failed_runs := [run for run in result.runs if not run.summary]:
        raise FedspimError(
            f"{len(failed_runs)} of {len(result.runs)} runs failed, and the report lists them. "
            f"{failed_runs[0].name}: {failed_runs[0].error}"
        )


@app.command("score")
@expand_option_groups
def score_model(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A finished run's directory.")],
    plugins: PluginOptions,
    data: SplitDataOptions,
    users: UserCountOption = None,
    assignments: AssignmentsOption = None,
) -> None:
    """Score the model in RUN beside the baselines, on data that it did not train on."""
    from fedspim.config.resolution import parse_assignments
    from fedspim.runs.reader import RunReader

    source = data.create_source(RunReader(run).data)
    overrides = parse_assignments(merge_flags(assignments, users=users))
    plugins.load()
    from fedspim.cli.output import format_rsrp_scores, format_run_scores
    from fedspim.workflows.score import score_run
    from fedspim.workflows.score_rsrp import score_rsrp_run

    reader = RunReader(run)  # Again, now that the plugins have declared their settings.
    if reader.settings.measured_beams:
        logger.info(format_rsrp_scores(score_rsrp_run(reader, source, overrides)))
    else:
        logger.info(format_run_scores(score_run(run, source, overrides)))


@app.command("ber")
@expand_option_groups
def measure_ber(
    options: SettingsOptions,
    data: SplitDataOptions,
    run: Annotated[Path | None, typer.Argument(metavar="[RUN]", help="A finished run, to add its model.")] = None,
    out: OutputDirectoryOption = None,
    bits: Annotated[int | None, typer.Option(metavar="B", help="Bits a use, index included. Default: 3.")] = None,
    snr: Annotated[str, typer.Option(metavar="DB,DB,…", help="The SNRs of the link.")] = "0,5,10,15,20,25,30",
    errors: Annotated[int, typer.Option(metavar="N", min=1, help="Bit errors that are enough for a point.")] = 200,
) -> None:
    """Send real bits, and plot bit, symbol and index errors against SNR for the model and the baselines."""
    from fedspim.config.resolution import parse_decibel_list
    from fedspim.runs.reader import RunReader

    options.assignments = merge_flags(options.assignments, bits_per_use=bits)
    snrs_db = parse_decibel_list(snr, "--snr")
    options.load()  # First, so that the run's plugin settings are declared when it is read.
    reader = RunReader(run) if run else None
    request = options.resolve_config(data.create_source(reader.data if reader else None))
    from fedspim.report.errors import format_error_table
    from fedspim.workflows import ber

    result = ber.measure_error_rates(ber.create_job(request, reader, errors), snrs_db, out)
    logger.info(f"\n{format_error_table(result.curves)}\nReport: {result.report_path}")


@app.command("reproduce")
@expand_option_groups
def reproduce_figures(
    options: SettingsOptions,
    out: OutputDirectoryOption = None,
    paper_run: Annotated[
        Path | None, typer.Option(metavar="RUN", help="A finished run of --preset paper, instead of a new one.")
    ] = None,
    paper_network: Annotated[bool, typer.Option(help="Train the paper's own network too. That takes minutes.")] = True,
) -> None:
    """Draw the paper's figures and judge its claims."""
    settings = options.resolve_config().require_no_data().resolve_settings()
    from fedspim.cli.output import print_claims
    from fedspim.workflows.reproduce.command import reproduce_paper

    result = reproduce_paper(settings, out, paper_run, paper_network=paper_network)
    print_claims(result.claims)
    logger.info(f"Figures, tables and a report of the runs: {result.output_directory}")


@app.command("report")
@expand_option_groups
def report_runs(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Run directories. Several are overlaid.")],
    plugins: PluginOptions,
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="Where to write the page.")] = Path("report.html"),
) -> None:
    """Write one self-contained HTML page about run directories. Several are overlaid."""
    plugins.load()
    from fedspim.workflows.reporting import write_report

    write_report(runs, out)
    logger.info(f"Report: {out}")


@app.command("log")
def show_log(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run directory.")],
    follow: Annotated[bool, typer.Option("--follow", help="Keep printing rounds until the run ends.")] = False,
) -> None:
    """Print the overhead of the run directory RUN, round by round."""
    from fedspim.cli.log import print_log

    print_log(run, follow)


app.command("design")(design)
app.add_typer(credentials_app, name="credentials", help="Make and revoke the credentials for users on other machines.")


def main() -> None:
    """Run the `fedspim` command on `sys.argv`, and exit with its status."""
    run_command(lambda: app(prog_name="fedspim", standalone_mode=False))
