"""Lets resolutions that put the same question to the same zone at the same time share the work."""

from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

import cython

from boundary.pauses import postponed
from boundary.waiting import Mailbox
from resolver.recursion.zone_query import NoAuthorityError
from resolver.rrcache.effort import Effort

T = TypeVar("T")


class SharedWork(Generic[T]):
    """Work that is shared may wait for lookups of name servers, so those take no part: they could wait in a cycle."""

    def __init__(self) -> None:
        self._followers: dict[Hashable, list[Mailbox[tuple[T] | NoAuthorityError | None]]] = {}

    @cython.locals(effort=Effort)
    async def run(self, key: Hashable, effort: Effort, work: Callable[[], Awaitable[T]]) -> T:
        """Returns the result of `work`, or of the same work that another resolution has begun."""
        while (followers := self._followers.get(key)) is not None and not effort.seeking and effort.time_left > 0:
            mailbox: Mailbox[tuple[T] | NoAuthorityError | None] = Mailbox()
            followers.append(mailbox)
            if isinstance(shared := await mailbox.get(postponed(effort.deadline)), NoAuthorityError):
                raise shared.with_traceback(None)
            if shared:
                return shared[0]
        if followers is not None or effort.seeking:
            return await work()
        followers = self._followers[key] = []
        shared = None
        try:
            shared = (await work(),)
            return shared[0]
        except NoAuthorityError as error:
            # If this question's own deadline or budget may be the cause, the others try for themselves.
            shared = error if effort.time_left > 0 and effort.budget.has_plenty else None
            raise
        finally:
            del self._followers[key]
            for mailbox in followers:
                mailbox.put(shared)
