"""Maps a batch of input messages to decisions, new cases and dead letters."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from triage.arrays import IntArray
from triage.pipeline import ProcessedBatch, Steps, process_batch
from triage.policy.schema import Policy
from worker.capacity.allocator import Allocation, SlotAllocator
from worker.cases.index import CaseIndex
from worker.clock import Clock
from worker.config.snapshot import ConfigProvider
from worker.kafka.serde.decoder import BatchDecoder, DecodedBatch
from worker.kafka.session import Batch
from worker.messages import Case
from worker.observability.recorder import MetricsRecorder
from worker.processors.output import DecisionOutput, OutputBuilder, ProcessorOutput
from worker.safeguards.brake import BrakeReporter
from worker.safeguards.holdout import HoldoutBudget
from worker.safeguards.list_matcher import ListMatcher
from worker.safeguards.shadow import ShadowEvaluator


@dataclass(frozen=True, slots=True)
class Safeguards:
    lists: ListMatcher
    shadow: ShadowEvaluator
    brake: BrakeReporter
    holdout: HoldoutBudget

    def report(self) -> None:
        """Write the brake's and the shadow's state to Redis, for the console and the commands."""
        self.brake.report()
        self.shadow.report()


class DecisionProcessor:
    """`wait_for_cases` returns once `cases` has every committed case."""

    def __init__(
        self,
        config: ConfigProvider,
        clock: Clock,
        create_decoder: Callable[[Policy], BatchDecoder],
        cases: CaseIndex,
        wait_for_cases: Callable[[], None],
        allocator: SlotAllocator,
        safeguards: Safeguards,
        output_builder: OutputBuilder,
        recorder: MetricsRecorder,
    ) -> None:
        self._config = config
        self._clock = clock
        self._create_decoder = create_decoder
        self._cases = cases
        self._wait_for_cases = wait_for_cases
        self._allocator = allocator
        self._safeguards = safeguards
        self._output_builder = output_builder
        self._recorder = recorder
        self._decoders: dict[str, BatchDecoder] = {}

    def process(self, batch: Batch) -> ProcessorOutput | None:
        """Return the output for `batch`, or None if it is empty. One policy decides all of it."""
        if batch.after_rewind:
            self._wait_for_cases()
        if not batch.messages:
            return None
        snapshot = self._config.get_snapshot()
        policy = snapshot.policy
        if snapshot.version not in self._decoders:
            self._decoders = {snapshot.version: self._create_decoder(policy)}
        decoder = self._decoders[snapshot.version]
        decoded = decoder(batch.messages)
        decoder.field_finder.log_missing_paths()
        self._clock.detect_event_times(decoded, policy)

        steps = Steps(
            get_default_times_ms=partial(self._clock.get_default_times_ms, decoded, policy),
            get_row_times_ms=self._clock.get_row_times_ms,
            apply_lists=partial(self._safeguards.lists.apply, columns=decoded.columns),
            find_cases=self._find_cases,
            allocate_slots=partial(self._allocator.allocate, snapshot=snapshot),
            compare_shadow=partial(
                self._safeguards.shadow.compare, decoded=decoded, snapshot=snapshot
            ),
            apply_holdout=self._safeguards.holdout.apply,
        )
        processed = process_batch(decoded.columns, policy, self._safeguards.brake.state, steps)

        output = self._output_builder.build_output(processed, decoded)
        confirm = partial(self._allocator.confirm, processed.allocation)
        return ProcessorOutput(
            output.records,
            partial(self._record_commit, decoded, processed, output),
            confirm=confirm if processed.allocation.windows_by_id else None,
        )

    def _find_cases(self, ids: list[str], now_ms: IntArray) -> dict[int, Case]:
        """Return, by row, the cases of `ids` that are still retained at `now_ms`."""
        cases = self._cases.find_cases(ids)
        return {row: case for row, case in cases.items() if now_ms[row] < case.retained_until_ms}

    def _record_commit(
        self,
        decoded: DecodedBatch,
        processed: ProcessedBatch[Case, Allocation],
        output: DecisionOutput,
    ) -> None:
        self._cases.add(output.opened_cases)
        self._safeguards.brake.record_commit(processed.brake_state, processed.decisions)
        self._safeguards.shadow.record_commit(processed.shadow_sums)
        self._recorder.record_rejections(output.rejected, decoded.tombstone_count)
        self._clock.advance(last_ms := int(processed.now_ms.max(initial=0)))
        if len(output.decisions.transactions):
            self._allocator.record_commit(output.decisions, last_ms)
            self._recorder.record_decisions(output.decisions, output.repeats)
