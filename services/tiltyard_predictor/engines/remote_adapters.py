"""Loads LoRA adapters into a running vLLM, which reads them from a folder that it shares with the predictor."""

import secrets
from contextlib import suppress
from pathlib import Path
from typing import Self

import httpx2

from tiltyard.errors import PermanentError, TransientError
from tiltyard.file_names import ADAPTER_WEIGHT_FILES
from tiltyard_process.failures import one_line

UNLOAD_SECONDS = 5


class RemoteAdapter:
    def __init__(self, http: httpx2.AsyncClient, name: str, folder: Path) -> None:
        self.name = f"{name}-{secrets.token_hex(4)}"
        """Each load has its own, since the server can outlive the predictor, and an earlier unload may be under way."""
        self.size_bytes = (folder / ADAPTER_WEIGHT_FILES[0]).stat().st_size
        self._http = http
        self._folder = folder

    async def __aenter__(self) -> Self:
        await self.load()
        return self

    async def __aexit__(self, *_: object) -> None:
        with suppress(httpx2.HTTPError):
            await self._http.post("unload_lora_adapter", json={"lora_name": self.name}, timeout=UNLOAD_SECONDS)

    async def load(self) -> None:
        request = {"lora_name": self.name, "lora_path": str(self._folder)}
        try:
            response = await self._http.post("load_lora_adapter", json=request)
            if response.is_success or "has already been loaded" in response.text:
                return
            is_the_servers_fault = await self._is_the_servers_fault(response)
        except httpx2.HTTPError as error:
            raise TransientError(f"The completions server is not answering ({one_line(error)})") from error
        refusal = f"The completions server does not load the adapter ({response.status_code}: {response.text[:300]})"
        if is_the_servers_fault:
            raise TransientError(refusal)
        raise PermanentError(f"{refusal}. Submit it with `merge: true`.")

    async def _is_the_servers_fault(self, response: httpx2.Response) -> bool:
        """vLLM answers 500 for an invalid adapter, and also when its engine has died. Its health tells them apart."""
        if response.status_code != httpx2.codes.INTERNAL_SERVER_ERROR:
            return response.is_server_error
        health = await self._http.get(self._http.base_url.join("/health"))
        return health.is_server_error
