"""Raises a topic's size limit, for messages that a broker rejects by default."""


def allow_large_messages(deployment, suffix):
    deployment.configure(suffix, "max.message.bytes", 20 * 2**20)
