"""A person's text file gives the same text, however it was saved."""

import codecs
import gzip
import tracemalloc

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.support.saved_files import saved
from tiltyard.errors import PermanentError
from tiltyard_process.textfiles import read_lines, read_text

UNICODE_FORMS = [
    (b"", "utf-8"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
]
WESTERN = ["left", "Bob", ",", " ", "\n", "é", "Müller", "€5", "“ok”", "\x1b[32m", "\x00"]
WORLDWIDE = [*WESTERN, "模型", "한국어", "🦙", "\u2028"]


def texts(words):
    starts = st.sampled_from(["left\n", "é,\n", "BM\n", "{\n", "\x1b[1m\n"])
    bodies = st.lists(st.sampled_from(words)).map("".join)
    return st.builds(lambda start, body, times: start + body * times, starts, bodies, st.sampled_from([1, 500]))


@pytest.mark.parametrize(("mark", "encoding"), UNICODE_FORMS)
@given(text=texts(WORLDWIDE), line_end=st.sampled_from(["\n", "\r\n", "\r"]))
@example(text="", line_end="\n")
@example(text="é", line_end="\n")
def test_unicode_comes_back_as_it_was_written(tmp_path_factory, mark, encoding, text, line_end):
    path = saved(tmp_path_factory.mktemp("text"), mark + text.replace("\n", line_end).encode(encoding))
    assert read_text(path) == text
    assert "".join(read_lines(path)) == text


@given(text=texts(WESTERN))
@example(text="é")
@example(text="ß;")
def test_windows_1252_comes_back_as_it_was_written(tmp_path_factory, text):
    assert read_text(saved(tmp_path_factory.mktemp("text"), text.encode("cp1252"))) == text


@given(body=st.text(st.characters(codec="utf-8", exclude_characters="\r\0\ufeff")))
def test_valid_utf_8_is_never_taken_for_another_encoding(tmp_path_factory, body):
    text = f'<?xml version="1.0" encoding="koi8-r"?>{body}'
    assert read_text(saved(tmp_path_factory.mktemp("text"), text.encode())) == text


def test_an_empty_file_is_read_without_a_warning(tmp_path, caplog):
    assert (read_text(saved(tmp_path, b"")), caplog.text) == ("", "")


NOT_TEXT = {
    "workbook": b"PK\x03\x04\x14\x00",
    "Parquet": b"PAR1\x15\x04\x15\x10\x15\x14L\x15\x02\x15\x00",
    "gzip": gzip.compress(b"left,right", mtime=0),
    "Shift JIS": "はい、そうです".encode("shift_jis"),
    "cut UTF-16": "left,right".encode("utf-16")[:-1],
    "UTF-16 without its mark": "left,模型".encode("utf-16-le"),
}


@pytest.mark.parametrize("content", NOT_TEXT.values(), ids=NOT_TEXT)
def test_what_is_not_text_is_refused(tmp_path, content):
    with pytest.raises(PermanentError, match=r"is not text in UTF-8.* Save text as UTF-8"):
        read_text(saved(tmp_path, content))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_joined_files_lose_the_marks_of_both(tmp_path, encoding):
    path = saved(tmp_path, "é\r\n".encode(encoding) * 2)
    assert read_text(path) == "".join(read_lines(path)) == "é\né\n"


def test_lines_that_are_not_unicode_are_refused(tmp_path):
    with pytest.raises(PermanentError, match="not whole text in UTF-8 or UTF-16"):
        list(read_lines(saved(tmp_path, "Café\n".encode("cp1252"))))


@pytest.mark.parametrize("read", [read_text, read_lines])
def test_a_missing_file_is_named(tmp_path, read):
    with pytest.raises(PermanentError, match=r"Cannot read .*absent"):
        list(read(tmp_path / "absent"))


@pytest.mark.parametrize(("mark", "encoding"), UNICODE_FORMS)
def test_lines_are_read_without_holding_the_file(tmp_path, mark, encoding):
    path = saved(tmp_path, mark + ("é" * 999 + "\n").encode(encoding) * 5000)
    tracemalloc.start()
    try:
        count = sum(1 for _ in read_lines(path))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert count == 5000
    assert peak < path.stat().st_size / 10
