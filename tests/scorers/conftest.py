import pytest

from tests.scorers.llm_server import serving


@pytest.fixture
def endpoint(monkeypatch, tmp_path):
    with serving() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "sk-synthetic-key")
        monkeypatch.setenv("ERISK_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("ERISK_PATIENCE", "60")  # A test that goes wrong must end.
        monkeypatch.delenv("ERISK_LLM_ALLOW_HOST", raising=False)
        yield server
