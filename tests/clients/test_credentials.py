import json
import stat

import pytest

from tiltyard.errors import PermanentError
from tiltyard_clients.credentials import (
    Connection,
    admin_key,
    connection_file,
    connection_file_written,
    find_connection,
)
from tiltyard_process.settings import load_settings


def test_the_connection_file_is_private_and_lasts_as_long_as_the_gateway(tmp_path, monkeypatch):
    monkeypatch.setenv("TILTYARD_HOME", str(tmp_path))
    settings = load_settings()
    connection = Connection(url="http://127.0.0.1:1", api_key=admin_key(settings), nats_url="nats://t@127.0.0.1:2")
    with connection_file_written(settings, connection):
        assert stat.S_IMODE(connection_file(settings).stat().st_mode) == 0o600
        assert set(json.loads(connection_file(settings).read_text())) == {"url", "api_key", "nats_url"}
        assert find_connection(settings).api_key == admin_key(settings)
        with pytest.raises(PermanentError, match="Set TILTYARD_API_KEY"):
            find_connection(load_settings(url="http://127.0.0.1:3"))
    with pytest.raises(PermanentError, match="tiltyard up"):
        find_connection(settings)
