"""Key-value buckets of typed values: the memory of the services that have no database."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, NoReturn, Self, TypeVar

from nats.js.errors import BucketNotFoundError, KeyNotFoundError, KeyWrongLastSequenceError
from nats.js.kv import KeyValue
from pydantic import BaseModel

from tiltyard_bus.connection import Bus, nats_errors
from tiltyard_bus.messages import StoredMessage
from tiltyard_bus.ordered_consumer import StreamTruncated, open_ordered_consumer
from tiltyard_bus.streams import BUCKET_PREFIX
from tiltyard_process.tasks import keep_doing

Value = TypeVar("Value", bound=BaseModel)


class Bucket(Generic[Value]):
    def __init__(self, bus: Bus, name: str, model: type[Value], store: KeyValue) -> None:
        self.bus = bus
        self.name = name
        self.stream = f"KV_{name}"
        self.model = model
        self._store = store

    @classmethod
    async def open(cls, bus: Bus, name: str, model: type[Value], *, ttl: float | None = None) -> Self:
        """With a `ttl`, NATS forgets each key so many seconds after it was last written."""
        name = BUCKET_PREFIX + name
        with nats_errors():
            try:
                store = await bus.jetstream.key_value(name)
            except BucketNotFoundError:
                store = await bus.jetstream.create_key_value(bucket=name, ttl=ttl, replicas=bus.replicas)
        return cls(bus, name, model, store)

    async def get(self, key: str) -> Value | None:
        value, _ = await self._read(key)
        return value

    async def put(self, key: str, value: Value) -> None:
        with self.bus.connected():
            await self._store.put(key, value.model_dump_json().encode())

    async def delete(self, key: str) -> None:
        with self.bus.connected():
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

    async def read_all(self) -> dict[str, Value]:
        values: dict[str, Value] = {}
        # A key that is written meanwhile moves to the stream's end, so the reading has no fixed end.
        async with open_ordered_consumer(self.bus, self.stream, after=0) as consumer:
            while consumer.backlog:
                for message in await consumer.next_batch():
                    self.apply(message, values)
        return values

    def key_of(self, message: StoredMessage) -> str:
        return message.subject.removeprefix(f"$KV.{self.name}.")

    def apply(self, message: StoredMessage, values: dict[str, Value]) -> None:
        """Enter a message of the bucket's stream into a copy of the bucket. One without a body is a tombstone."""
        if message.body:
            values[self.key_of(message)] = self.model.model_validate_json(message.body)
        else:
            values.pop(self.key_of(message), None)

    async def _read(self, key: str) -> tuple[Value | None, int | None]:
        with self.bus.connected():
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

    async def run(self) -> NoReturn:
        await keep_doing(f"watch {self._bucket.name}", self._watch)

    async def _watch(self) -> None:
        """Begins with a new copy each time, since the tombstones of keys deleted in a long outage may be gone."""
        async with open_ordered_consumer(self._bucket.bus, self._bucket.stream, after=0) as consumer:
            if consumer.last < self._position:
                raise StreamTruncated(f"The bucket {self._bucket.name} has lost data. Restart this service.")
            values: dict[str, Value] = {}
            while True:
                if not consumer.backlog and self.values is not values:
                    self.values = values
                    self.loaded.set()
                    self._on_change()
                for message in await consumer.next_batch():
                    self._position = max(self._position, message.sequence)
                    self._bucket.apply(message, values)
                    self._on_change()
