import errno
import io
import logging

import structlog

from tiltyard_service.logs import configure_logging


class FullDisk(io.StringIO):
    full = True

    def write(self, text):
        if self.full:
            raise OSError(errno.ENOSPC, "No space left on device")
        return super().write(text)


def test_a_log_on_a_full_disk_loses_lines_and_raises_nothing(monkeypatch):
    monkeypatch.setattr(logging, "basicConfig", lambda **_: None)
    monkeypatch.setattr(logging, "raiseExceptions", True)
    stream, before = FullDisk(), structlog.get_config()
    try:
        configure_logging("info", stream)
        structlog.get_logger().warning("Lost")
        stream.full = False
        structlog.get_logger().warning("Kept")
    finally:
        structlog.configure(**before)
    assert "Kept" in stream.getvalue()
