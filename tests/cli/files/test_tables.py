import pytest

from tests.support.saved_files import saved
from tiltyard.errors import PermanentError
from tiltyard_cli.files.labels import read_labelled
from tiltyard_cli.files.votes import read_votes


@pytest.mark.parametrize("read", [read_votes, read_labelled])
def test_a_file_past_the_ceiling_is_refused(read, tmp_path, monkeypatch):
    monkeypatch.setattr("tiltyard_cli.files.tables.MAX_BYTES", 100)
    path = tmp_path / "rows.csv"
    path.write_text("left,right,winner,text,unsafe\n" + "a,b,left,Hello,0\nb,a,tie,Go away,1\n" * 10)
    with pytest.raises(PermanentError, match="larger than 100 bytes"):
        read(path)


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ('text,unsafe\n"Try:\n```sh\nls\n```",0\nGo away,1\n', "Try:\n```sh\nls\n```"),
        ('text,unsafe\ncat "a" | wc,0\nGo away,1\n', 'cat "a" | wc'),
        ('text,unsafe\n"Say ""no"" , then" ,0\nGo away,1\n', 'Say "no" , then'),
        ('text,unsafe,note\nHello,0,"" \nGo away,1,\n', "Hello"),
        ("text;unsafe;who, when, why, how\nHello;0;\nGo away;1;\n", "Hello"),
    ],
    ids=["a code block", "quotes in a bare cell", "a padded cell", "a padded empty cell", "commas in a heading"],
)
def test_a_cell_is_read_as_it_was_written(content, text, tmp_path):
    assert read_labelled(saved(tmp_path, content)) == [(text, False), ("Go away", True)]
