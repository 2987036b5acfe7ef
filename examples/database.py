"""Answers from an SQLite table, which other programs may change at any time.

sqlite3 records.db "CREATE TABLE records (name TEXT COLLATE NOCASE, ttl INTEGER, type TEXT, data TEXT);
                    CREATE INDEX by_name ON records (name);
                    INSERT INTO records VALUES ('nas.lan.', 60, 'A', '192.168.1.5')"

[[middleware]]
call = "database.py:answer"
zones = ["lan."]
"""

import asyncio
import sqlite3
from contextlib import closing
from pathlib import Path

import dns.flags
import dns.message
import dns.rdata
import dns.rdatatype

DATABASE = Path(__file__).with_name("records.db")


def rows_of(name):
    with closing(sqlite3.connect(f"{DATABASE.as_uri()}?mode=ro", uri=True)) as database:
        return database.execute("SELECT ttl, type, data FROM records WHERE name = ?", [name]).fetchall()


async def answer(request, call_next):
    question = request.message.question[0]
    rows = await asyncio.to_thread(rows_of, question.name.to_text())  # a locked database must not stop the loop
    if not rows:
        return await call_next(request)
    reply = dns.message.make_response(request.message)
    reply.flags |= dns.flags.AA
    for ttl, kind, data in rows:
        if dns.rdatatype.from_text(kind) == question.rdtype:
            rrset = reply.find_rrset(reply.answer, question.name, question.rdclass, question.rdtype, create=True)
            rrset.add(dns.rdata.from_text(question.rdclass, kind, data), ttl)
    return reply
