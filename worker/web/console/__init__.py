"""The console: pages rendered on the worker, and small scripts that keep them up to date.

A new page is a `ConsolePage` in pages/, its template, and one line in `worker.web.wiring`.
"""
