"""Runs `fraud-triage` with a failpoint at each step of a batch and of a verdict.

A test enables one by writing "STEP:ACTION" to the file `failpoint` in FAULT_DIRECTORY. The first
worker to reach STEP renames that file to `triggered-PID` and performs ACTION.
"""

import faulthandler
import os
import signal
import threading
import time
from dataclasses import replace
from functools import wraps
from pathlib import Path

from confluent_kafka import KafkaError, KafkaException

from worker import health
from worker.capacity.allocator import SlotAllocator
from worker.cli.main import main
from worker.kafka.connection import KafkaConnection
from worker.kafka.producer import TransactionalProducer
from worker.kafka.session import TransactionalSession

SHORT_TIMEOUTS = {"session.timeout.ms": 3000, "topic.metadata.refresh.interval.ms": 2000}
FAILPOINT_PATH = Path(os.environ["FAULT_DIRECTORY"], "failpoint")
TRIGGERED_PATH = FAILPOINT_PATH.with_name(f"triggered-{os.getpid()}")
thread_state = threading.local()


def trigger_failpoint(step):
    """Perform the action enabled for `step`, and return it: the caller does "drop" and "double"."""
    if getattr(thread_state, "is_checkpointing", False):
        return None
    try:
        enabled_step, action = FAILPOINT_PATH.read_text().split(":")
        if enabled_step != step:
            return None
        FAILPOINT_PATH.rename(TRIGGERED_PATH)
    except FileNotFoundError:
        return None
    if action == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    elif action == "freeze":
        os.kill(os.getpid(), signal.SIGSTOP)
    elif action == "hold":
        while TRIGGERED_PATH.exists():
            time.sleep(0.02)
    elif action == "raise":
        raise ZeroDivisionError("injected bug")
    elif action == "fail":
        raise KafkaException(KafkaError(KafkaError._TRANSPORT, "injected failure"))
    return action


def wrap_attribute(owner, name):
    """Replace `owner.name` with the decorated function, which receives the original first."""

    def install(wrapper):
        original = getattr(owner, name)
        wrapped = wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs))
        setattr(owner, name, wrapped)

    return install


def format_step(client, name):
    """Prefix `name` with "verdict" or "batch", by the consumer group of `client`."""
    return f"{'verdict' if client._group.endswith(':closer') else 'batch'} {name}"


@wrap_attribute(TransactionalSession, "poll")
def _(poll, session):
    thread_state.is_checkpointing = True  # A commit inside poll belongs to no batch.
    batch = poll(session)
    thread_state.is_checkpointing = False
    if batch.messages:
        trigger_failpoint(format_step(session, "read"))
    return batch


@wrap_attribute(SlotAllocator, "allocate")
def _(allocate, *args, **kwargs):
    allocation = allocate(*args, **kwargs)
    trigger_failpoint("batch allocated")
    return allocation


@wrap_attribute(TransactionalSession, "commit")
def _(commit, session, output, *args, **kwargs):
    action = trigger_failpoint(format_step(session, "decided"))
    if action == "drop":
        output = [replace(records, keys=[], values=[]) for records in output]
    elif action == "double":
        output = 2 * [replace(records, values=list(records.values)) for records in output]
    return commit(session, output, *args, **kwargs)


@wrap_attribute(TransactionalProducer, "send_offsets")
def _(send_offsets, producer, *args):
    if FAILPOINT_PATH.exists():
        producer._producer.flush(30)
        trigger_failpoint(format_step(producer, "written"))
    send_offsets(producer, *args)


@wrap_attribute(TransactionalProducer, "commit")
def _(commit, producer):
    trigger_failpoint(format_step(producer, "before commit"))
    commit(producer)
    trigger_failpoint(format_step(producer, "committed"))


if os.environ.get("FAULT_SHORT_TIMEOUTS"):

    @wrap_attribute(KafkaConnection, "create_consumer")
    def _(create_consumer, connection, group, overrides=None):
        return create_consumer(connection, group, SHORT_TIMEOUTS | dict(overrides or {}))


if skew_s := int(os.environ.get("FAULT_SKEW_S", 0)):
    wrap_attribute(time, "time")(lambda get_time: get_time() + skew_s)
    wrap_attribute(time, "time_ns")(lambda get_time_ns: get_time_ns() + skew_s * 10**9)

health.STALL_TIMEOUT_S = int(os.environ["FAULT_STALL_TIMEOUT_S"])
faulthandler.register(signal.SIGUSR1)  # Prints the stacks of a stalled worker.
main()
