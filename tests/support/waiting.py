"""Polling with a timeout."""

import time


def wait_until(condition, timeout=60, *, description=None, interval=0.05):
    """Call `condition` until it returns a true value, and return that value.

    The delay between calls doubles from 10 ms up to `interval` seconds. An `AssertionError` from
    `condition` counts as false, and is re-raised after `timeout` seconds; a condition that only
    asserts must therefore end with `return True`. The timeout error includes `description`.
    """
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    delay_s = 0.005
    while True:
        is_last_attempt = time.monotonic() > deadline
        try:
            if result := condition():
                return result
        except AssertionError:
            if is_last_attempt:
                raise
        if is_last_attempt:
            raise AssertionError(
                f"Timed out after {timeout} s waiting for {description or condition}"
            )
        delay_s = min(2 * delay_s, interval)
        time.sleep(delay_s)
