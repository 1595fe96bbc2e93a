"""Turns fraud scores into the cheapest actions. Needs no server.

>>> from triage import decide, load_policy
>>> policy = load_policy("policy.toml")
>>> decide(policy, score=[0.001, 0.31, 0.97], amount=[20, 249.9, 80]).actions
array(['approve', 'review', 'decline'], dtype=object)
"""

lazy from triage.decisions.actions import Action
lazy from triage.decisions.batch import Decisions, decide
lazy from triage.decisions.reasons import Reason
lazy from triage.errors import InputError
lazy from triage.policy.loading import load_policy, parse_policy
lazy from triage.policy.schema import Policy

__all__ = [
    "Action",
    "Decisions",
    "InputError",
    "Policy",
    "Reason",
    "decide",
    "load_policy",
    "parse_policy",
]
