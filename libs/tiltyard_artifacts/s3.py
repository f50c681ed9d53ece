"""The artifact store's back end for S3. This is the only module that knows aioboto3."""

import math
import uuid
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Container, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import aioboto3
import aiohttp
from aiobotocore.config import AioConfig
from boto3.s3.transfer import TransferConfig
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from tiltyard.errors import PermanentError, TransientError
from tiltyard_process.failures import one_line

PART_BYTES = 16 * 2**20
MAX_PARTS = 10_000
_TRANSFER = TransferConfig(
    multipart_threshold=PART_BYTES, multipart_chunksize=PART_BYTES, max_concurrency=4, max_io_queue=4
)
_FAILURES = (ClientError, BotoCoreError, aiohttp.ClientError, OSError)
_ABSENT = {"404", "NoSuchKey", "NoSuchBucket"}
_DENIED = {"403", "AccessDenied"}
_REFUSAL_CODES = _DENIED | {"InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidBucketName"}


def _error_code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code"))


@contextmanager
def _ignoring(codes: Container[str]) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        if _error_code(error) not in codes:
            raise


async def _in_parts(chunks: AsyncIterable[bytes], part_size: int) -> AsyncIterator[bytearray]:
    """All parts but the last have the same size, which some stores require."""
    part = bytearray()
    async for chunk in chunks:
        part += chunk
        while len(part) >= part_size:
            rest = part[part_size:]
            del part[part_size:]
            yield part
            part = rest
    if part:
        yield part


class S3Backend:
    def __init__(self, client: Any, url: str) -> None:
        self.location = url
        self.local_root: Path | None = None
        self._client = client
        self._bucket = urlsplit(url).netloc
        self._prefix = f"{urlsplit(url).path.strip('/')}/".lstrip("/")
        self._bucket_exists = False

    async def put_file(self, name: str, source: Path) -> None:
        with self._translate_errors():
            await self._ensure_bucket()
            await self._client.upload_file(str(source), self._bucket, self._prefix + name, Config=_TRANSFER)

    async def put_bytes(self, name: str, content: bytes) -> None:
        with self._translate_errors():
            await self._ensure_bucket()
            await self._client.put_object(Bucket=self._bucket, Key=self._prefix + name, Body=content)

    async def put_stream(self, name: str, chunks: AsyncIterable[bytes], size: int) -> None:
        """aioboto3's `upload_fileobj` would leave its parts if it were cancelled, and hang once the store is down."""
        if size <= PART_BYTES:
            await self.put_bytes(name, b"".join([chunk async for chunk in chunks]))
            return
        parts = _in_parts(chunks, max(PART_BYTES, math.ceil(size / MAX_PARTS)))
        target = {"Bucket": self._bucket, "Key": self._prefix + name}
        with self._translate_errors():
            await self._ensure_bucket()
            target["UploadId"] = (await self._client.create_multipart_upload(**target))["UploadId"]
            try:
                await self._put_parts(target, parts)
            except BaseException:
                with suppress(*_FAILURES):  # The first error is the one to report, and `delete_all` aborts it too.
                    await self._client.abort_multipart_upload(**target)
                raise

    async def _put_parts(self, target: dict[str, str], parts: AsyncIterable[bytearray]) -> None:
        receipts: list[dict[str, object]] = []
        async for part in parts:
            number = len(receipts) + 1
            response = await self._client.upload_part(**target, PartNumber=number, Body=part)
            receipts.append({"PartNumber": number, "ETag": response["ETag"]})
        await self._client.complete_multipart_upload(**target, MultipartUpload={"Parts": receipts})

    async def size_of(self, name: str) -> int | None:
        with self._translate_errors(), _ignoring(_ABSENT):
            response = await self._client.head_object(Bucket=self._bucket, Key=self._prefix + name)
            return int(response["ContentLength"])
        return None

    async def folders(self) -> list[str]:
        with self._translate_errors(), _ignoring(_ABSENT):
            paginator = self._client.get_paginator("list_objects_v2")
            pages = paginator.paginate(Bucket=self._bucket, Prefix=self._prefix, Delimiter="/")
            return [Path(item["Prefix"]).name async for page in pages for item in page.get("CommonPrefixes", [])]
        return []

    async def get_range(self, name: str, start: int, length: int) -> bytes:
        byte_range = f"bytes={start}-{start + length - 1}"
        with self._translate_errors():
            response = await self._client.get_object(Bucket=self._bucket, Key=self._prefix + name, Range=byte_range)
            return bytes(await response["Body"].read())

    async def get_bytes(self, name: str) -> bytes | None:
        with self._translate_errors(), _ignoring(_ABSENT):
            response = await self._client.get_object(Bucket=self._bucket, Key=self._prefix + name)
            return bytes(await response["Body"].read())
        return None

    async def get_file(self, name: str, download_path: Path) -> Path:
        with self._translate_errors(), _ignoring(_ABSENT):
            download_path.parent.mkdir(parents=True, exist_ok=True)
            download_path.unlink(missing_ok=True)  # An earlier copy must not pass for an object that has gone.
            await self._client.download_file(self._bucket, self._prefix + name, str(download_path), Config=_TRANSFER)
        return download_path

    async def download_url(self, name: str, seconds: int) -> str | None:
        target = {"Bucket": self._bucket, "Key": self._prefix + name}
        with self._translate_errors():
            return str(await self._client.generate_presigned_url("get_object", Params=target, ExpiresIn=seconds))

    async def delete(self, name: str) -> None:
        with self._translate_errors():
            await self._ensure_bucket()
            await self._client.delete_object(Bucket=self._bucket, Key=self._prefix + name)

    async def delete_all(self, folder: str) -> None:
        prefix = f"{self._prefix}{folder}/"
        with self._translate_errors():
            pages = self._client.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, Prefix=prefix)
            keys = [item["Key"] async for page in pages for item in page.get("Contents", [])]
            for key in keys:
                await self._client.delete_object(Bucket=self._bucket, Key=key)
            with suppress(ClientError):
                await self._abort_multipart_uploads(prefix)

    async def missing_permissions(self) -> list[str]:
        client, bucket = self._client, {"Bucket": self._bucket}
        target = bucket | {"Key": f"{self._prefix}doctor-{uuid.uuid4().hex}"}
        missing: set[str] = set()

        async def attempt(action: str, request: Awaitable[Any]) -> Any:
            with _ignoring(_DENIED):
                return await request
            missing.add(action)
            return None

        with self._translate_errors():
            await self._ensure_bucket()
            await attempt("s3:ListBucket", client.list_objects_v2(**bucket, Prefix=target["Key"]))
            await attempt("s3:ListBucket", client.head_bucket(**bucket))  # It fails under a condition on the prefix.
            await attempt(
                "s3:ListBucketMultipartUploads", client.list_multipart_uploads(**bucket, Prefix=target["Key"])
            )
            if await attempt("s3:PutObject", client.put_object(**target, Body=b"")):
                await attempt("s3:GetObject", client.head_object(**target))
                await attempt("s3:DeleteObject", client.delete_object(**target))
            if upload := await attempt("s3:PutObject", client.create_multipart_upload(**target)):
                abort = client.abort_multipart_upload(**target, UploadId=upload["UploadId"])
                await attempt("s3:AbortMultipartUpload", abort)
        return sorted(missing)

    async def _abort_multipart_uploads(self, prefix: str) -> None:
        """An uploader that was killed leaves parts, which no listing of objects shows."""
        response = await self._client.list_multipart_uploads(Bucket=self._bucket, Prefix=prefix)
        for upload in response.get("Uploads", []):
            await self._client.abort_multipart_upload(
                Bucket=self._bucket, Key=upload["Key"], UploadId=upload["UploadId"]
            )

    async def _ensure_bucket(self) -> None:
        """Look before creating it, since credentials that may write objects often may not create buckets."""
        if self._bucket_exists:
            return
        try:
            await self._client.head_bucket(Bucket=self._bucket)
        except ClientError as error:
            if _error_code(error) in _ABSENT:
                await self._create_bucket()
        self._bucket_exists = True

    async def _create_bucket(self) -> None:
        region = self._client.meta.region_name
        options = {}
        if region not in (None, "us-east-1", "aws-global"):
            options["CreateBucketConfiguration"] = {"LocationConstraint": region}
        with _ignoring({"BucketAlreadyExists", "BucketAlreadyOwnedByYou"}):
            await self._client.create_bucket(Bucket=self._bucket, **options)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except _FAILURES as error:
            is_refused = isinstance(error, ClientError) and _error_code(error) in _REFUSAL_CODES
            if is_refused or isinstance(error, NoCredentialsError):
                raise PermanentError(
                    f"{self.location} refuses Tiltyard ({one_line(error)}). "
                    "Check the bucket's name and the role, or AWS_ACCESS_KEY_ID and its secret key. Then redeploy."
                ) from error
            raise TransientError(f"{self.location} is not answering ({one_line(error)})") from error


@asynccontextmanager
async def open_s3(url: str) -> AsyncIterator[S3Backend]:
    config = AioConfig(
        signature_version="s3v4",  # URLs would otherwise be presigned in a form that AWS has withdrawn.
        connect_timeout=10,
        read_timeout=60,
        retries={"total_max_attempts": 2},  # The runner retries, and says so in the log.
        # The manifest has our own sums, and some S3-compatible stores reject the SDK's.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    session = aioboto3.Session()
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(session.client("s3", config=config))
        if _presigns_for_the_global_host(client):
            regional = config.merge(AioConfig(s3={"addressing_style": "virtual"}))
            client = await stack.enter_async_context(session.client("s3", config=regional))
        yield S3Backend(client, url)


def _presigns_for_the_global_host(client: Any) -> bool:
    """On AWS it does so unless it is told a style of addressing, and that host does not serve the newer regions.

    Other stores keep their style, since few of them have a host for each bucket.
    """
    is_aws = str(urlsplit(client.meta.endpoint_url).hostname).endswith(".amazonaws.com")
    style = (client.meta.config.s3 or {}).get("addressing_style", "auto")
    return is_aws and style == "auto"
