import pytest

from daemon.usage.ledger_harness import LedgerHarness
from irrlicht_daemon.storage import database
from irrlicht_daemon.usage.counting import LEDGER_SCHEMA


@pytest.fixture
def files(tmp_path):
    with database.open_database(tmp_path / "history.db", LEDGER_SCHEMA) as ledger:
        yield LedgerHarness(tmp_path, ledger)
