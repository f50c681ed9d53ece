"""Key-value buckets of typed values: the memory of the services that have no database."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, NoReturn, Self, TypeVar

from nats.js.errors import BucketNotFoundError, KeyNotFoundError, KeyWrongLastSequenceError
from nats.js.kv import KeyValue
from pydantic import BaseModel

from tiltyard_bus.connection import Bus, nats_errors
from tiltyard_bus.ordered_consumer import open_ordered_consumer
from tiltyard_tasks import keep_doing

Value = TypeVar("Value", bound=BaseModel)


class Bucket(Generic[Value]):
    def __init__(self, bus: Bus, name: str, model: type[Value], store: KeyValue) -> None:
        self.bus = bus
        self.name = name
        self.model = model
        self._store = store

    @classmethod
    async def open(cls, bus: Bus, name: str, model: type[Value]) -> Self:
        name = f"tiltyard_{name}"
        with nats_errors():
            try:
                store = await bus.jetstream.key_value(name)
            except BucketNotFoundError:
                store = await bus.jetstream.create_key_value(bucket=name)
        return cls(bus, name, model, store)

    async def get(self, key: str) -> Value | None:
        value, _ = await self._read(key)
        return value

    async def put(self, key: str, value: Value) -> None:
        self.bus.require_connection()
        with nats_errors():
            await self._store.put(key, value.model_dump_json().encode())

    async def delete(self, key: str) -> None:
        self.bus.require_connection()
        with nats_errors():
            await self._store.delete(key)

    async def change(self, key: str, update: Callable[[Value | None], Value]) -> Value:
        """Store `update(current)` by compare-and-set, so that no concurrent write is lost, and return it."""
        while True:
            current, revision = await self._read(key)
            updated = update(current)
            if updated == current:
                return updated
            with nats_errors(), suppress(KeyWrongLastSequenceError):
                body = updated.model_dump_json().encode()
                if revision:
                    await self._store.update(key, body, revision)
                else:
                    await self._store.create(key, body)
                return updated

    async def _read(self, key: str) -> tuple[Value | None, int | None]:
        self.bus.require_connection()
        with nats_errors():
            try:
                entry = await self._store.get(key)
            except KeyNotFoundError:
                return None, None
        return self.model.model_validate_json(entry.value or b""), entry.revision


class Mirror(Generic[Value]):
    """A bucket's content in memory. While NATS is down it keeps what it last saw."""

    def __init__(self, bucket: Bucket[Value], on_change: Callable[[], None] = lambda: None) -> None:
        self.values: dict[str, Value] = {}
        self.loaded = asyncio.Event()
        self._bucket = bucket
        self._on_change = on_change
        self._position = 0
        self._changed = asyncio.Condition()

    async def run(self) -> NoReturn:
        await keep_doing(f"watch {self._bucket.name}", self._watch)

    async def wait_for(self, condition: Callable[[], object]) -> None:
        async with self._changed:
            await self._changed.wait_for(condition)

    async def _watch(self) -> None:
        async with open_ordered_consumer(self._bucket.bus, f"KV_{self._bucket.name}", after=self._position) as consumer:
            while True:
                if not consumer.backlog:
                    self.loaded.set()
                for message in await consumer.next_batch():
                    key = message.subject.removeprefix(f"$KV.{self._bucket.name}.")
                    self._position = message.sequence
                    if message.body:
                        self.values[key] = self._bucket.model.model_validate_json(message.body)
                    else:
                        self.values.pop(key, None)
                    self._on_change()
                async with self._changed:
                    self._changed.notify_all()
