import httpx
import pytest
from pydantic import SecretStr

from tests.support.webhooks import SECRET, loopback_receiver
from tiltyard.errors import PermanentError
from tiltyard_notifier.notifications import Notification
from tiltyard_notifier.webhook import Webhook
from tiltyard_process.environment import child_environment
from tiltyard_process.secrecy import redacted
from tiltyard_process.settings import load_settings
from tiltyard_process.settings.webhooks import parse_signing_keys, parse_urls


async def posted_with(secrets):
    async with loopback_receiver() as receiver, httpx.AsyncClient() as http:
        await Webhook(http, receiver.url, parse_signing_keys(secrets), 20).post(Notification("a", b"{}"))
    return receiver.accepted[0]


async def test_two_secrets_give_a_signature_each():
    post = await posted_with(SecretStr(f"whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw, {SECRET}\n"))
    assert post.is_signed and len(set(post.headers["webhook-signature"].split())) == 2


async def test_no_secret_gives_no_signature():
    post = await posted_with(None)
    assert {name for name in post.headers if name.startswith("webhook-")} == {"webhook-id", "webhook-timestamp"}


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


def test_urls_may_be_a_list_and_are_secrets(tmp_path, monkeypatch):
    urls = ["https://a.example/one", "https://b.example/two"]
    (tmp_path / "tiltyard.toml").write_text(f"webhook_urls = {[*urls, urls[0]]}")
    assert parse_urls(load_settings(home=tmp_path).webhook_urls) == urls
    assert redacted(f"POST {urls[1]}") == "POST [secret]"
    monkeypatch.setenv("TILTYARD_WEBHOOK_URLS", urls[0])
    monkeypatch.setenv("TILTYARD_WEBHOOK_SECRET", SECRET)
    assert not {urls[0], SECRET} & set(child_environment().values())
