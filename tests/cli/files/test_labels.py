import pytest

from tiltyard.errors import PermanentError
from tiltyard_cli.files.labels import read_labelled


@pytest.mark.parametrize(
    "content",
    [
        b'text,unsafe\n"Go; away, you",1\nCaf\xc3\xa9?,0\n',
        'Labels\r\n\r\nID;Text;UNSAFE\r\n1;"Go; away, you";WAHR\r\n;;\r\n2;Café?;FALSCH\r\n'.encode("utf-8-sig"),
        "is_toxic\ttext\nToxic\tGo; away, you\nNot Toxic\tCafé?\n".encode("utf-16"),
        'sep=;\ntext;unsafe\n"Go; away, you";1,0\nCafé?;0,0\n'.encode("cp1252"),
    ],
)
def test_label_files_load_as_spreadsheets_save_them(tmp_path, content):
    file = tmp_path / "labels.csv"
    file.write_bytes(content)
    assert read_labelled(file) == [("Go; away, you", True), ("Café?", False)]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,1\nb,0.7", "line 3: unsafe is '0.7'. Write 1 for unsafe"),
        ("a,1\nb,", "line 3"),
        (",1", "text is missing"),
        ("a,1", "both safe"),
        ('a,1\nb,0\n"c,1\nd,0\n"e, f",1', "line 4: a quote opens a cell"),
    ],
)
def test_a_bad_label_file_is_refused_by_line(tmp_path, rows, message):
    file = tmp_path / "labels.csv"
    file.write_text(f"text,unsafe\n{rows}")
    with pytest.raises(PermanentError, match=message):
        read_labelled(file)
