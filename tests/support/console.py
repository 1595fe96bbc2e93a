"""The console's page classes, for checks that must cover every page."""

import worker.web.wiring  # noqa: F401  Imports every page.
from worker.web.console.page import ConsolePage

PAGES = ConsolePage.__subclasses__()
