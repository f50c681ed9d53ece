import pytest
from pydantic import SecretStr

from tests.support.webhooks import KEY, SECRET
from tiltyard.errors import PermanentError
from tiltyard.secrecy import redacted
from tiltyard_notifier.signing import webhook_headers
from tiltyard_process.environment import without_secrets
from tiltyard_process.settings import load_settings
from tiltyard_process.settings.webhooks import parse_signing_keys, parse_urls


def test_the_reference_signature_of_standard_webhooks_is_among_those_of_two_secrets():
    keys = parse_signing_keys(SecretStr(f"{SECRET}, whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw\n"))
    headers = webhook_headers(keys, "msg_p5jXN8AQM9LWM0D4loKWxJek", 1614265330, b'{"test": 2432232314}')
    assert keys[0] == KEY
    assert headers["webhook-signature"].split()[1] == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="


def test_no_secret_gives_no_signature():
    assert webhook_headers(parse_signing_keys(None), "a", 1, b"") == {"webhook-id": "a", "webhook-timestamp": "1"}


@pytest.mark.parametrize(
    ("name", "value", "advice"),
    [
        ("URLS", "https://a.example/x, hooks.example/hidden", "entry 2 should be a URL"),
        ("URLS", "ftp://a.example/hidden", "entry 1 should be a URL"),
        ("URLS", "https://a.example:99999/hidden", "entry 1 should be a URL"),
        ("URLS", "https://a.example/x?ids=1,hidden", "%2C"),
        ("SECRET", "a hidden phrase, which is long but is not base64", "openssl rand"),
        ("SECRET", "whsec_hidden", "openssl rand"),
        ("SECRET", "whsec_" + "hidden!" * 9, "openssl rand"),
    ],
)
def test_a_bad_setting_is_refused_without_being_quoted(name, value, advice, monkeypatch, tmp_path):
    monkeypatch.setenv(f"TILTYARD_WEBHOOK_{name}", value)
    with pytest.raises(PermanentError, match=f"TILTYARD_WEBHOOK_{name}.*{advice}") as refusal:
        load_settings(home=tmp_path)
    assert "hidden" not in str(refusal.value)


def test_urls_may_be_a_list_and_are_secrets(tmp_path):
    urls = ["https://a.example/one", "https://b.example/two"]
    (tmp_path / "tiltyard.toml").write_text(f"webhook_urls = {[*urls, urls[0]]}")
    assert parse_urls(load_settings(home=tmp_path).webhook_urls) == urls
    assert redacted(f"POST {urls[1]}") == "POST [secret]"
    assert without_secrets({"TILTYARD_WEBHOOK_URLS": urls[0], "TILTYARD_WEBHOOK_SECRET": SECRET}) == {}
