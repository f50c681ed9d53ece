"""Real servers that ask for a password, a client's certificate or a credentials file."""

import base64
import codecs
import json
import os
from contextlib import contextmanager

import nkeys
import pytest

from tests.support import servers
from tiltyard.errors import PermanentError, TransientError
from tiltyard_bus import Bus
from tiltyard_bus.security import server_urls
from tiltyard_process.settings import Settings


@pytest.fixture
def server(nats_program, tmp_path):
    @contextmanager
    def start(**config):
        [port] = servers.free_ports(1)
        with servers.nats(nats_program, tmp_path / "nats", port, config):
            yield f"127.0.0.1:{port}"

    return start


async def connects(url, **files):
    settings = Settings(nats_url=url, **files)
    async with Bus.connect(url, "test", settings, patience=1.5) as bus:
        await bus.check()
    return True


async def test_one_url_of_a_list_names_the_user_for_all(server):
    with server(authorization={"user": "ann", "password": "p@ss,word"}) as address:
        url = f"nats://ann:p%40ss,word@127.0.0.1:{servers.free_ports(1)[0]}, {address},"
        assert await connects(url)
    assert "p@ss,word" in Settings(nats_url=url).secrets()


async def test_tls_checks_the_server_and_shows_the_clients_certificate(server, tmp_path):
    own, client = (str(servers.self_signed(tmp_path / f"{name}.pem")) for name in ("server", "client"))
    with server(tls={"cert_file": own, "key_file": own, "ca_file": client, "verify": True}) as address:
        assert await connects(f"tls://{address}", nats_ca=own, nats_cert=client)
        with pytest.raises(TransientError, match="certificate verify failed"):
            await connects(f"tls://{address}", nats_cert=client)
        with pytest.raises(TransientError, match="TILTYARD_NATS_"):
            await connects(f"tls://{address}", nats_ca=own)


async def test_a_server_without_tls_is_refused_when_tls_is_asked_for(server):
    with server() as address, pytest.raises(TransientError, match="Cannot connect"):
        await connects(f"tls://{address}")


def new_key(kind):
    return nkeys.from_seed(nkeys.encode_seed(os.urandom(32), kind))


def signed(issuer, subject, **claims):
    def encode(raw):
        return base64.urlsafe_b64encode(raw).rstrip(b"=")

    body = {"iss": issuer.public_key.decode(), "sub": subject.public_key.decode(), "nats": claims | {"version": 2}}
    text = b".".join(encode(json.dumps(part).encode()) for part in ({"typ": "JWT", "alg": "ed25519-nkey"}, body))
    return (text + b"." + encode(issuer.sign(text))).decode()


async def test_a_credentials_file_works_however_it_was_saved(server, tmp_path):
    operator, user = new_key(nkeys.PREFIX_BYTE_OPERATOR), new_key(nkeys.PREFIX_BYTE_USER)
    system, account = (new_key(nkeys.PREFIX_BYTE_ACCOUNT) for _ in range(2))
    unlimited = dict.fromkeys(("subs", "data", "payload"), -1)
    limits = unlimited | dict.fromkeys(("conn", "mem_storage", "disk_storage", "streams", "consumer"), -1)
    accounts = {
        system.public_key.decode(): signed(operator, system, type="account"),
        account.public_key.decode(): signed(operator, account, type="account", limits=limits),
    }
    lines = [
        *("-----BEGIN NATS USER JWT-----", signed(account, user, type="user", **unlimited)),
        *("------END NATS USER JWT------", "", "-----BEGIN USER NKEY SEED-----", user.seed.decode()),
        "------END USER NKEY SEED------",
    ]
    file = tmp_path / "user.creds"
    file.write_bytes(codecs.BOM_UTF8 + "\r\n".join(lines).encode())
    trust = {"operator": signed(operator, operator, type="operator"), "system_account": system.public_key.decode()}
    with server(**trust, resolver="MEMORY", resolver_preload=accounts) as address:
        assert await connects(address, nats_credentials=file)
        with pytest.raises(TransientError, match="Authorization Violation"):
            await connects(address)


@pytest.mark.parametrize("setting", ["nats_credentials", "nats_ca", "nats_cert"])
async def test_a_wrong_file_is_refused_by_its_setting(tmp_path, setting):
    (tmp_path / "notes").write_text("Not a key")
    with pytest.raises(PermanentError, match=f"TILTYARD_{setting.upper()}"):
        await connects("127.0.0.1:1", **{setting: tmp_path / "notes"})


async def test_replicas_need_a_cluster(nats_url):
    with pytest.raises(ValueError, match="needs TILTYARD_NATS_URL"):
        Settings(nats_replicas=3)
    with pytest.raises(PermanentError, match="lower TILTYARD_NATS_REPLICAS"):
        async with Bus.connect(nats_url, "test", Settings(nats_url=nats_url, nats_replicas=3)):
            pass


@pytest.mark.parametrize(
    ("listing", "urls"),
    [
        ("nats://tok@a:4222,tok@b:4222", ["nats://tok@a:4222", "nats://tok@b:4222"]),
        ("nats://me:x,y@a, nats://b", ["nats://me:x,y@a", "nats://b"]),
    ],
)
def test_a_list_of_servers_is_split_at_every_comma_but_a_passwords(listing, urls):
    assert server_urls(listing) == urls
