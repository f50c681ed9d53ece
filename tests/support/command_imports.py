"""What the server of `commands.py` imports ahead.

Of our own code it has only what every command imports, so that each command's own imports are still tested.
"""

from importlib import import_module

for name in (
    *("tiltyard_cli.app", "aioboto3", "aiosqlite", "asyncpg", "fastapi", "faststream.nats"),
    *("scipy.sparse.csgraph", "scipy.special", "sqlalchemy.dialects.postgresql", "sqlalchemy.ext.asyncio", "uvicorn"),
):
    import_module(name)
