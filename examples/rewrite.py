"""Answers for each name under old.example with the records of its twin under new.example.

[[middleware]]
call = "rewrite.py:moved"
zones = ["old.example."]
"""

import dns.name

OLD, NEW = dns.name.from_text("old.example."), dns.name.from_text("new.example.")


async def moved(request, call_next):
    question = request.message.question[0]
    asked = question.name
    question.name = twin = asked.relativize(OLD) + NEW
    reply = await call_next(request)
    reply.answer = [rrset for rrset in reply.answer if not rrset.covers]  # a signature does not survive renaming
    for rrset in reply.answer:
        if rrset.name == twin:
            rrset.name = asked
    reply.authority.clear()  # it speaks of the other zone
    return reply
