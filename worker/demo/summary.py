"""The demo's figures, while it runs and at its end."""

import sys
import time
from dataclasses import dataclass
from types import TracebackType

from rich.console import Console
from rich.live import Live
from rich.text import Text

from triage.capacity.overrides import compute_slot_limits
from triage.decisions.actions import ACTION_NAMES
from worker.capacity.slot_counter import RedisSlotCounter
from worker.cases.index import CaseIndex
from worker.clock import Clock
from worker.config.snapshot import ConfigProvider
from worker.demo.totals import Totals

_REDRAW_S = 0.25
_NEW_LINE_S = 2.0


@dataclass(frozen=True)
class SummaryFormatter:
    """`label_source` says where the labels come from."""

    config: ConfigProvider
    clock: Clock
    cases: CaseIndex
    counter: RedisSlotCounter
    label_source: str

    def format_slots(self) -> str:
        snapshot = self.config.get_snapshot()
        window = snapshot.schedule.get_window(self.clock.get_now_ms())
        used = self.counter.get_counts(window).used
        limit = compute_slot_limits(window, snapshot.get_override_period(self.clock)).total
        return f"{used:,}" if limit is None else f"{used:,} of {limit:,}"

    def format_summary(self, totals: Totals) -> str:
        decided = totals.actions.total()
        reasons = totals.reasons
        lines = [_format_row("Decisions", f"{decided:,}")]
        for action in ACTION_NAMES:
            count = totals.actions[action]
            lines.append(_format_row(f"  {action}", f"{count:,}", f"{count / max(decided, 1):.2%}"))
        lines.append(_format_row("Dead letters", f"{totals.dead_letters:,}"))
        if self.config.get_snapshot().policy.review:
            ended = f"{reasons['verdict']:,} ended by a verdict, {reasons['expired']:,} expired"
            turned_away = f"{reasons['capacity']:,} in the band won no slot in all"
            lines += [
                _format_row(
                    "Slots used", self.format_slots(), f"in the latest window; {turned_away}"
                ),
                _format_row("Cases waiting", f"{self.cases.open_count:,}", ended),
            ]
        if costs := totals.cost if totals.labelled else totals.expected_cost:
            currency = self.config.get_snapshot().policy.costs.currency
            if not totals.labelled:
                title = f"Expected cost in {currency}, by the scores: there are no labels"
            else:
                some = f" ({totals.labelled:,} have one)" if totals.labelled < decided else ""
                title = f"Cost in {currency}, given {self.label_source}{some}"
            (name, policy_cost), *others = costs.items()
            lines += ["", title, _format_row(f"  {name}", f"{policy_cost:,.2f}")]
            lines += [
                _format_row(f"  {name}", f"{cost:,.2f}", _format_saving(policy_cost, cost))
                for name, cost in others
            ]
        return "\n".join(lines)


class LiveSummary:
    """On standard error: redrawn in place on a terminal, and otherwise a line now and then."""

    def __init__(self, formatter: SummaryFormatter) -> None:
        self._formatter = formatter
        self._due = 0.0
        console = Console(stderr=True, force_terminal=sys.stderr.isatty())
        self._redraws = console.is_terminal and not console.is_dumb_terminal
        self._live = Live(
            console=console, auto_refresh=False, transient=True, redirect_stdout=False
        )

    def __enter__(self) -> LiveSummary:
        if self._redraws:
            self._live.start()
        return self

    def __exit__(self, *_: type[BaseException] | BaseException | TracebackType | None) -> None:
        self._live.stop()

    def show(self, totals: Totals) -> None:
        if time.monotonic() < self._due:
            return None
        self._due = time.monotonic() + (_REDRAW_S if self._redraws else _NEW_LINE_S)
        if self._redraws:
            text = Text(self._formatter.format_summary(totals))
            text.highlight_regex(r"(?m)^(Decisions|Slots used|  This policy) +[\d,.]+", "bold")
            text.highlight_regex(r"the policy saves .*", "green")
            return self._live.update(text, refresh=True)
        costs = totals.cost if totals.labelled else totals.expected_cost
        counts = ", ".join(f"{count:,} {action}" for action, count in totals.actions.most_common())
        money = ", ".join(f"{name.lower()} {cost:,.0f}" for name, cost in costs.items())
        print(f"{counts}; slots {self._formatter.format_slots()}; cost: {money}", file=sys.stderr)


def _format_row(name: str, figure: str, remark: str = "") -> str:
    return f"{name:<16}{figure:>16}   {remark}".rstrip()


def _format_saving(policy_cost: float, baseline_cost: float) -> str:
    if policy_cost > baseline_cost:
        return f"the policy costs {policy_cost - baseline_cost:,.2f} more"
    return f"the policy saves {baseline_cost - policy_cost:,.2f}" + (
        f" ({1 - policy_cost / baseline_cost:.0%})" if baseline_cost else ""
    )
