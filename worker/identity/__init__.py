"""Binds a deployment to one Kafka cluster, one input topic and one Redis.

The binding is stored twice: as a record on NAME.state, and in Redis's meta hash. `rules` compares
both with a process's options. `startup` does that once, before the first write, and `binder` does
it for as long as a worker runs. Only `move` changes the cluster or the input topic.
"""
