import pytest

from worker.kafka.batch_size import MAX_BATCH_COUNT, BatchSizeLimit

TRANSACTION_TIMEOUT_S = 10


def run_transactions(limit, get_duration_s, transaction_count, is_throttled=False):
    """Return the number of messages that each full batch committed; 0 for a timeout."""
    committed_counts = []
    for _ in range(transaction_count):
        message_count = limit.max_count
        if (duration_s := get_duration_s(message_count)) < TRANSACTION_TIMEOUT_S:
            limit.record_commit(message_count, duration_s, is_throttled)
            committed_counts.append(message_count)
        else:
            limit.record_failure(message_count)
            committed_counts.append(0)
    return committed_counts


@pytest.mark.parametrize("is_throttled", [False, True])
@pytest.mark.parametrize("messages_per_s", [1, 30, 600, 1900])
def test_batch_shrinks_until_it_commits_and_grows_again(messages_per_s, is_throttled):
    limit = BatchSizeLimit()
    counts = run_transactions(limit, lambda count: count / messages_per_s, 50, is_throttled)
    assert counts[0] == 0
    assert all(counts[4:])
    assert messages_per_s <= counts[-1] <= 5 * messages_per_s
    assert run_transactions(limit, lambda count: 0.01, 15)[-1] == MAX_BATCH_COUNT


def test_latency_that_is_independent_of_the_size_does_not_keep_the_batch_small():
    limit = BatchSizeLimit()
    limit.record_failure(1)
    assert run_transactions(limit, lambda count: 3, 40)[-1] == MAX_BATCH_COUNT


def test_small_or_empty_batch_does_not_lower_the_limit():
    limit = BatchSizeLimit()
    limit.record_commit(3, 0.01, is_throttled=False)
    limit.record_commit(0, 9, is_throttled=True)
    limit.record_failure(0)
    assert limit.max_count == MAX_BATCH_COUNT
