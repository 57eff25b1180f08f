from tests.report.conftest import cli, empty_db  # noqa: F401
