"""`fraud-triage backtest`: what a policy would have done to a history file."""

from pathlib import Path
from typing import Annotated, Any

import typer

from triage.errors import InputError
from worker.cli.outputs import check_outputs, replace_atomically
from worker.cli.progress import show_progress
lazy from triage.analysis.regret import PriceRange, Uncertainty
lazy from triage.backtest import summary, terminal_output
lazy from triage.backtest.decisions_file import write_decisions
lazy from triage.backtest.replay import replay_history
lazy from triage.backtest.report import render_report
lazy from triage.backtest.study import run_study
lazy from triage.history.file import read_history
lazy from triage.policy.loading import load_policy

app = typer.Typer()

_RANGE_HELP = "in money (25:100) or in multiples of the policy's price (0.5x:2x, the default)."


def _declare_option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, show_default=False)


@app.command()
def backtest(
    file: Annotated[
        Path,
        typer.Argument(metavar="FILE", help="CSV, TSV or JSON Lines (or gzipped), or Parquet."),
    ],
    policy: Annotated[Path, _declare_option("FILE", "The policy to replay.")],
    json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
    decisions: Annotated[
        Path | None, _declare_option("OUT.csv", "Write each row's decision.")
    ] = None,
    report: Annotated[
        Path | None, _declare_option("OUT.html", "Write the report, with plots.")
    ] = None,
    full: Annotated[
        bool, typer.Option("--full", help="Print JSON with every figure of the report.")
    ] = False,
    score: Annotated[
        str | None, _declare_option("COLUMN", "The score, if not the policy's.")
    ] = None,
    versus: Annotated[
        str | None, _declare_option("COLUMN", "A second score, to compare with.")
    ] = None,
    fp_range: Annotated[
        str | None,
        _declare_option("LOW:HIGH", f"What a false decline may truly cost, {_RANGE_HELP}"),
    ] = None,
    fn_range: Annotated[
        str | None,
        _declare_option("LOW:HIGH", f"What a missed fraud may truly cost, {_RANGE_HELP}"),
    ] = None,
    fp_budget: Annotated[
        float | None,
        _declare_option(
            "SHARE", "The share of genuine transactions that may be declined. Default: 0.01."
        ),
    ] = None,
) -> None:
    """Replay past transactions through a policy, and see what it would have cost."""
    if fp_budget is not None and not 0 < fp_budget < 1:
        raise InputError(f"--fp-budget is {fp_budget:g}; it is a share below 1, such as 0.01")
    ranges = (PriceRange.parse(text) if text else PriceRange() for text in (fp_range, fn_range))
    uncertainty = Uncertainty(*ranges)
    requested_sections = {"versus": versus, "ranges": fp_range or fn_range, "budget": fp_budget}
    check_outputs([decisions, report], [file, policy])
    loaded_policy = load_policy(policy)

    with show_progress() as progress:
        history = read_history(
            file,
            loaded_policy.input,
            score=score,
            versus=versus,
            ids=bool(decisions),
            progress=progress,
        )
        replayed = replay_history(history, loaded_policy, progress)
        progress("Comparing", 0)
        result = summary.build_backtest(replayed)
        result_summary = summary.summarize_backtest(result)
        study = None
        if full or report or any(requested_sections.values()):
            study = run_study(result, uncertainty, fp_budget, progress)
        if report and study:
            with replace_atomically(report) as temporary_path:
                temporary_path.write_text(
                    render_report(result, result_summary, study), "utf-8", "replace"
                )
        if decisions:
            with replace_atomically(decisions) as temporary_path:
                write_decisions(replayed, temporary_path, progress)

    if json or full:
        print(terminal_output.format_json(result_summary, study))
    else:
        print(terminal_output.format_table(result_summary, loaded_policy))
        if study:
            print(
                *terminal_output.format_study_sections(
                    study, [name for name in requested_sections if requested_sections[name]]
                ),
                sep="\n",
            )
