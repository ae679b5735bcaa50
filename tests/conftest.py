import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support import CORPUS, NO_CORPUS

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


@pytest.fixture
def corpus():
    """Captures of real machines and tools. They belong to others, so they live outside the repository."""
    if not CORPUS.is_dir():
        pytest.skip(NO_CORPUS)
    return CORPUS


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs every program that a test needs, so a skip there hides a fault. Only the corpus may be absent."""
    report = yield
    if report.skipped and os.environ.get("GPUCENSUS_NO_SKIPS") and NO_CORPUS not in str(report.longrepr):
        report.outcome = "failed"
        report.longrepr = f"skipped, though GPUCENSUS_NO_SKIPS is set: {report.longrepr}"
    return report
