import pytest

from testbed.report import page


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing takes longer than these campaigns do."""
    monkeypatch.setattr(page, "campaign_figures", lambda _: [])
