"""The archive's tables, and the steps from each format to the next."""

from reachbus.audit.database import ArchiveError, Database, Statement

# Step n makes format n + 1. A released step never changes. `[postgres]` marks what only it runs.
MIGRATIONS: list[list[str]] = [
    [
        "CREATE TABLE audit_meta (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
        "INSERT INTO audit_meta VALUES ('format', '0')",
        """CREATE TABLE audit_blocks (
            first_seq INTEGER PRIMARY KEY, last_seq INTEGER NOT NULL, sealed INTEGER NOT NULL,
            hash TEXT NOT NULL, signature TEXT NOT NULL, sums BLOB NOT NULL, events BLOB NOT NULL
        )""",
        "CREATE TABLE audit_texts (block INTEGER PRIMARY KEY, texts BLOB NOT NULL)",
        "[postgres] ALTER TABLE audit_texts ALTER texts SET STORAGE EXTERNAL",
        """CREATE TABLE audit_marks (
            era INTEGER, mark INTEGER, block INTEGER, PRIMARY KEY (era, mark, block)
        ) WITHOUT ROWID""",
        """CREATE TABLE audit_batches (
            batch TEXT, block INTEGER, PRIMARY KEY (batch, block)
        ) WITHOUT ROWID""",
    ],
]


async def _stored_format(db: Database) -> int:
    if not await db.has_table("audit_meta"):
        return 0
    rows = await db.read("SELECT value FROM audit_meta WHERE name = 'format'")
    if not rows or not rows[0][0].isdecimal():
        raise ArchiveError("The archive's format number is missing from audit_meta.")
    found = int(rows[0][0])
    if found > len(MIGRATIONS):
        raise ArchiveError(
            f"The archive has format {found}, and this release reads up to {len(MIGRATIONS)}. "
            "Upgrade reachbus."
        )
    return found


async def require_archive(db: Database) -> None:
    """For readers, which do not migrate."""
    found = await _stored_format(db)
    if not found:
        raise ArchiveError("The database holds no audit archive.")
    if found < len(MIGRATIONS):
        raise ArchiveError(
            f"The archive has format {found}. Start the audit service to migrate it."
        )


async def migrate(db: Database) -> None:
    """Bring the archive to the present format, one transaction for each step."""
    for number in range(await _stored_format(db), len(MIGRATIONS)):
        step: list[Statement] = [
            (sql.removeprefix("[postgres] "), ())
            for sql in MIGRATIONS[number]
            if db.postgres or not sql.startswith("[postgres]")
        ]
        step.append(("UPDATE audit_meta SET value = $1 WHERE name = 'format'", [str(number + 1)]))
        await db.write(step)
