"""Asks for all the links of a known alias chain at once, instead of one after another.

An expired alias only says where the chain will probably lead. The resolution still follows the fresh aliases, and
validates each, so a wrong guess costs a query and changes no answer.
"""

from dns.rdatatype import RdataType

from boundary.pauses import postponed
from boundary.waiting import Mailbox
from resolver.recursion.zone_query import NoAuthorityError
from resolver.resolve.sources import Sources
from resolver.result import ResolutionError
from resolver.rrcache.effort import Effort
from resolver.rrcache.steps import Step, Subquery
from resolver.wire.names import Name
from resolver.wire.records import make_key

LINKS_AHEAD = 4

_A = RdataType.A.value


class AliasGuesses:
    """The links that one resolution has asked for before reaching them."""

    def __init__(self, sources: Sources, rdtype: int, effort: Effort) -> None:
        self._sources, self._rdtype, self._effort = sources, rdtype, effort
        self._asked: dict[Name, Mailbox[list[Step] | ResolutionError]] = {}

    async def steps_for(self, name: Name, effort: Effort) -> list[Step]:
        """Returns the unvalidated step for a name that is or was part of a chain, or none if it is yet to be asked."""
        if target := self._sources.rrsets.last_target(name, self._rdtype):
            self._ask_ahead(target)
        if not (mailbox := self._asked.get(name)):
            return await self._fetch(name, effort) if target else []
        if isinstance(outcome := await mailbox.get(postponed(effort.deadline)), ResolutionError):
            raise outcome
        return outcome or []

    def _ask_ahead(self, name: Name) -> None:
        sources, rdtype, budget = self._sources, self._rdtype, self._effort.budget
        for _ in range(LINKS_AHEAD):
            if name in self._asked or not budget.has_plenty or sources.routes.find(name, rdtype).forwarder:
                return
            if not budget.subscribers.permits(make_key(name, rdtype)):
                return
            if not sources.rrsets.get(name, rdtype, for_client=True):
                mailbox = self._asked[name] = Mailbox()
                self._effort.beside(self._fetch_into(mailbox, name))
            if not (target := sources.rrsets.last_target(name, rdtype)):
                return
            name = target

    async def _fetch_into(self, mailbox: Mailbox[list[Step] | ResolutionError], name: Name) -> None:
        outcome: list[Step] | ResolutionError = []
        try:
            outcome = await self._fetch(name, self._effort)
        except ResolutionError as error:
            outcome = error
        finally:
            mailbox.put(outcome)

    async def _fetch(self, name: Name, effort: Effort) -> list[Step]:
        """A known alias is asked for as A whatever the type, so that the questions for all types share one query."""
        rdtype = _A if self._sources.rrsets.last_target(name, self._rdtype) else self._rdtype
        try:
            steps = await self._sources.fetch(Subquery(name, rdtype), effort, True)
        except NoAuthorityError as error:
            if rdtype == self._rdtype or not error.refused:
                raise
            return []  # A server that fails one type may answer another.
        return steps if rdtype == self._rdtype or steps[0].holds_for_all_types else []
