"""`fraud-triage calibrate`: from labelled scores to a calibration file."""

from pathlib import Path
from typing import Annotated, Literal

import typer
lazy import msgspec

from triage.errors import InputError
from worker.cli.outputs import check_outputs, replace_atomically
from worker.cli.printing import print_table
from worker.cli.progress import show_progress
lazy from triage.backtest import calibration_fit
lazy from triage.backtest.calibration_fit import ModelFit
lazy from triage.history.file import read_history
lazy from triage.policy.loading import load_policy
lazy from triage.policy.schema import InputConfig

app = typer.Typer()


@app.command()
def calibrate(
    file: Annotated[
        Path,
        typer.Argument(metavar="FILE", help="History with scores and labels, as for backtest."),
    ],
    out: Annotated[Path, typer.Option(metavar="OUT.json", help="Where to write the calibration.")],
    score: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The score's column. Default: score.")
    ] = None,
    policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Take [input] and the scale from a policy.")
    ] = None,
    scale: Annotated[
        float | None, typer.Option(help="The highest score: 100 for percent. Default: 1.")
    ] = None,
    method: Annotated[
        Literal["auto", "platt", "isotonic"], typer.Option(help="auto picks on held-out rows.")
    ] = "auto",
) -> None:
    """Fit a curve that turns each model's scores into calibrated probabilities."""
    if scale is not None and not 0 < scale < float("inf"):
        raise InputError(f"--scale is {scale:g}; it is the highest score, such as 100")
    check_outputs([out], [file, policy])
    loaded_policy = load_policy(policy) if policy else None
    with show_progress() as progress:
        history = read_history(
            file,
            loaded_policy.input if loaded_policy else InputConfig(),
            score=score,
            only=calibration_fit.CALIBRATION_FIELDS,
            ids=False,
            progress=progress,
        )
        scores = loaded_policy.scores if loaded_policy else None
        result = calibration_fit.fit_calibration(history, scores, scale, method, progress)
    with replace_atomically(out) as temporary_path:
        temporary_path.write_bytes(msgspec.json.encode(result.calibration) + b"\n")

    header = ["Model", "rows", "labelled", "frauds", "method", "Brier before", "Brier after"]
    print_table([header, *map(_format_model_row, result.models)], figures=True)
    print("\nBrier scores are from held-out rows; lower is better.")
    for note in result.notes:
        print(f"Note: {note}")
    print(f"\nWrote {out}. To use it, put it beside the policy, and make the policy say:\n")
    print(f"[scores]\ncalibration = {msgspec.json.encode(out.name).decode()}")
    if result.calibration.scale != 1:
        print(f"scale = {result.calibration.scale:g}")


def _format_model_row(model: ModelFit) -> list[str]:
    name = model.model or "(no version)"
    counts = [f"{count:,}" for count in (model.row_count, model.labelled_count, model.fraud_count)]
    method = model.fit.method if model.fit else "too few labels"
    brier = model.fit.brier if model.fit else {}
    scores = [f"{brier[key]:.5f}" if brier else "" for key in ("uncalibrated", method)]
    return [name, *counts, method, *scores]
