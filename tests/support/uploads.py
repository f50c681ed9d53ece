"""A developer who uploads, through the Python client, the command line or plain HTTP."""

import hashlib
from asyncio import to_thread
from contextlib import asynccontextmanager

import httpx

from tests.support.commands import TILTYARD, environment, finished
from tests.support.installation import QUICK
from tiltyard import Client


def listing(contents):
    files = {name: {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()} for name, data in contents.items()}
    return {"files": files}


def write_folder(folder, contents):
    folder.mkdir(exist_ok=True)
    for name, data in contents.items():
        (folder / name).write_bytes(data)
    return folder


class Developer:
    def __init__(self, key, client, http):
        self.key = key
        self.client = client
        self.http = http

    async def upload(self, folder, **options):
        return await to_thread(self.client.upload, folder, **options)

    async def submit(self, fields, **options):
        return await to_thread(self.client.submit, fields, **options)

    async def submit_folder(self, folder, **fields):
        """Upload a folder, such as one of `tiny.adapter`, and return the submission's id."""
        return await self.submit({"model_repo": folder, "generation_params": QUICK} | fields, upload=True)

    async def run(self, *arguments, cwd):
        """Run `tiltyard` as on another machine, which has only the gateway's address and this key."""
        env = environment(home=cwd / "home", url=str(self.http.base_url), api_key=self.key)
        return await finished(TILTYARD, *arguments, env=env, cwd=cwd)

    async def usage(self):
        return await to_thread(self.client.uploads)

    async def declare(self, contents):
        return await self.http.post("/uploads", json=listing(contents))


@asynccontextmanager
async def developer(yard, name, **limits):
    key = (await yard.post("/keys", {"name": name, **limits}))["key"]
    url = yard.connection.url
    headers = {"Authorization": f"Bearer {key}"}
    async with httpx.AsyncClient(base_url=url, headers=headers, timeout=120, trust_env=False) as http:
        with Client(url, key) as client:
            yield Developer(key, client, http)
