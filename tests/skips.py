"""With FEDPIPE_STRICT_SKIPS=1, as in CI, a skip fails unless its reason is one of three.

Otherwise a package that was not installed would take its tests out of CI without anyone noticing.
"""

import re

import pytest

from tests.samples import SHARED

VARIABLE = "FEDPIPE_STRICT_SKIPS"

_NO_GPU = re.compile(r"\b(no|needs \w+) GPUs?\b")
_NO_MODEL = re.compile(r"\bmodel \S+ cannot be fetched")
_RULE = (
    f"With {VARIABLE} set, a test may skip only because it 'needs a GPU', because the 'model NAME "
    "cannot be fetched', or because the whole folder of shared samples is missing."
)


def _is_allowed(reason):
    # A file that is missing from a folder that is there is a misspelt name.
    no_shared = "FEDPIPE_SHARED" in reason and not SHARED.exists()
    return no_shared or _NO_GPU.search(reason) or _NO_MODEL.search(reason)


def _judged(report):
    # pytest also reports an expected failure as skipped, though that test ran.
    if report.skipped and not hasattr(report, "wasxfail"):
        path, line, reason = report.longrepr
        if not _is_allowed(reason):
            report.outcome, report.longrepr = "failed", f"{reason} ({path}:{line})\n{_RULE}"
    return report


# Outermost, so that these see the report as pytest's own hooks leave it.
@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _judged((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _judged((yield))
