import subprocess
import sys

import pytest


@pytest.mark.subprocess
def test_worker_imports_no_file_or_report_library():
    script = "import sys, worker.app; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "faust" in modules
    assert {"polars", "pyarrow", "matplotlib", "sklearn", "scipy"}.isdisjoint(modules)
