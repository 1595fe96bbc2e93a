"""Quix Streams, exactly once. Its JSON serializers use orjson."""

import settings
from quixstreams import Application
from rule import decide

if __name__ == "__main__":
    app = Application(
        broker_address=settings.KAFKA,
        consumer_group=settings.GROUP,
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        commit_interval=settings.COMMIT_INTERVAL_S,
        consumer_poll_timeout=settings.COMMIT_INTERVAL_S / 5,
        consumer_extra_config=settings.CONSUMER,
        producer_extra_config=settings.PRODUCER,
        loglevel="WARNING",
    )
    app.dataframe(app.topic(settings.INPUT)).apply(decide).to_topic(app.topic(settings.OUTPUT))
    settings.tune_garbage_collector()
    app.run()
