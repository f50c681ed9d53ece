import pytest

from tiltyard.errors import PermanentError
from tiltyard_process.settings import load_settings


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("TILTYARD_HOME", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_flags_win_over_variables_over_the_file_over_defaults(home, monkeypatch, encoding):
    (home / "tiltyard.toml").write_bytes("port = 1\r\n\r\nFF_Samples = 2\r\nattempts = 3\r\n".encode(encoding))
    monkeypatch.setenv("TILTYARD_PORT", "10")
    monkeypatch.setenv("TILTYARD_ATTEMPTS", "30")
    monkeypatch.setenv("TILTYARD_FF_SAMPLES", "")
    settings = load_settings(port=100, host=None)
    assert (settings.port, settings.attempts, settings.ff_samples, settings.stress_rounds) == (100, 30, 2, 3)


@pytest.mark.parametrize(
    ("variable", "message"),
    [
        ("TILTYARD_FF_SAMPLE", "did you mean 'TILTYARD_FF_SAMPLES'"),
        ("TILTYARD_PORT", "TILTYARD_PORT: should be a valid integer"),
    ],
)
def test_a_bad_variable_is_refused_by_name(monkeypatch, variable, message):
    monkeypatch.setenv(variable, "many")
    with pytest.raises(PermanentError, match=message):
        load_settings()


@pytest.mark.parametrize(
    ("line", "message"),
    [("prot = 1", "did you mean 'port'"), ("port = -1", r"port in .*tiltyard\.toml"), ("port =", "not valid TOML")],
)
def test_a_bad_line_in_the_file_is_refused_by_name(home, line, message):
    (home / "tiltyard.toml").write_text(line)
    with pytest.raises(PermanentError, match=message):
        load_settings()


@pytest.mark.parametrize("value", ["[" * 5000 + "]" * 5000, "9" * 5000], ids=["deep", "long"])
def test_a_value_that_python_cannot_parse_is_refused_with_the_files_name(home, value):
    (home / "tiltyard.toml").write_text(f"port = {value}")
    with pytest.raises(PermanentError, match=r"tiltyard\.toml is not valid TOML"):
        load_settings()


@pytest.mark.parametrize("depth", [1, 5000])
def test_a_variable_that_is_not_json_is_refused_by_name(monkeypatch, depth):
    monkeypatch.setenv("TILTYARD_GPU_TABLE", "[" * depth)
    with pytest.raises(PermanentError, match="TILTYARD_GPU_TABLE"):
        load_settings()
