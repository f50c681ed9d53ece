"""What a database holds, for comparing two."""

from sqlalchemy import select

from tiltyard_db import open_database, tables


async def contents(settings):
    queries = {
        "records": select(*tables.submissions.c["submission_id", "slug", "status", "owner", "record"]),
        "logs": select(tables.logs),
        "ratings over time": select(*tables.rating_history.c["submission_id", "point"]),
        "answers": select(tables.answers),
        "paused": select(tables.retirement),
        "pairs": select(*(column for column in tables.pair_counts.c if column.name != "position")),
        "voters": select(tables.voter_counts),
    }
    async with open_database(settings) as database, database.read() as connection:
        return {name: sorted(map(tuple, await connection.execute(query))) for name, query in queries.items()}
