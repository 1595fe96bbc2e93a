"""Configuration that changes while workers run: policy, capacity, lists, tokens and history.

Commands write to Redis. Workers copy each change to NAME.state, from which they rebuild Redis after
a data loss. `replicated_map` does that for plain keys and values. Each other module defines some of
the keys, and is shared by the CLI, the API and the console.
"""
