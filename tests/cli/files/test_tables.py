import pytest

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
