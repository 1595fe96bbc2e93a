"""Baseline: a minimal Python worker that decodes and encodes with msgspec and decides with numpy.

It has no Faust, validation, capacity, queue or metrics, so it gives a lower bound on CPU cost.
"""

from collections import deque
from itertools import repeat
from operator import attrgetter

import batch_loop
import msgspec
import numpy as np
from confluent_kafka import Message
from settings import NESTED, OUTPUT

from triage.transactions.utc_times import parse_utc_times_ms
from worker.messages import Decision

CHUNK_SIZE = 1000  # This many messages fit in the CPU cache.
ACTIONS = np.array(["approve", "decline", "review"], dtype=object)
REASONS = np.array(["threshold", "threshold", "uncertain"], dtype=object)


def define_struct(**fields):
    return msgspec.defstruct("Row", fields.items(), gc=False)


if NESTED:
    ROW_TYPE = define_struct(
        payment=define_struct(id=str, amount=define_struct(value=float), created_at=str),
        risk=define_struct(score=float, model_version=str),
    )
    PATHS = "payment.id risk.score payment.amount.value payment.created_at risk.model_version"
else:
    ROW_TYPE = define_struct(id=str, score=float, amount=float, timestamp=str, model_version=str)
    PATHS = "id score amount timestamp model_version"
decode = msgspec.json.Decoder(ROW_TYPE).decode
encode = msgspec.json.Encoder().encode


def decide_batch(messages, produce):
    for start in range(0, len(messages), CHUNK_SIZE):
        rows = list(map(decode, map(Message.value, messages[start : start + CHUNK_SIZE])))
        ids, probability, amount, times, model_versions = (
            list(map(attrgetter(path), rows)) for path in PATHS.split()
        )
        probability = np.array(probability)
        amount = np.array(amount)
        cost_fp = 10 + 0.1 * amount
        cost_fn = 15 + amount
        approve = probability * cost_fn
        decline = (1 - probability) * cost_fp
        costs = np.array([approve, decline, 3 + 0.05 * approve + 0.02 * decline])
        action = costs.argmin(axis=0)
        decisions = map(
            Decision,
            *(ids, ACTIONS[action].tolist(), (action < 2).data, REASONS[action].tolist()),
            *(
                column.data
                for column in (
                    probability,
                    cost_fp / (cost_fp + cost_fn),
                    cost_fp,
                    cost_fn,
                    costs.min(axis=0),
                    probability,
                    amount,
                )
            ),
            *(
                repeat("000000000000"),
                model_versions,
                parse_utc_times_ms(times, times[0]).astype(np.int64).data,
            ),
        )
        deque(map(produce, repeat(OUTPUT), map(encode, decisions), ids), maxlen=0)


if __name__ == "__main__":
    batch_loop.run(decide_batch)
