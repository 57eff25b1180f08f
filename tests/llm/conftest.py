from tests.scorers.conftest import endpoint  # noqa: F401
