import pytest
from click.testing import CliRunner

from tailrace.cli import main


@pytest.fixture
def run():
    return lambda *arguments, **options: CliRunner().invoke(
        main, list(map(str, arguments)), catch_exceptions=False, **options
    )
