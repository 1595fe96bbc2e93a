"""Generates the Grafana dashboard, in the classic JSON model, which every Grafana provisions.

The SDK warns about that model in a class body, so on import, whichever model is used: even the
panel builders import it. Only that warning is ignored, and only during this import.
"""

import warnings

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "Prefer using dashboardv2", DeprecationWarning)
    import grafana_foundation_sdk.builders.dashboard
    import grafana_foundation_sdk.builders.prometheus  # noqa: F401
