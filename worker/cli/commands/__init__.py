"""One module for each command or group. Each has an `app`, which `worker.cli.main` registers.

`--help` imports all of them, so they use `lazy import` for anything that is slow to import.
"""
