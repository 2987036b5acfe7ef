"""The resolve stage: follows a question's chain of aliases from zone to zone, and has each step validated."""

from collections import Counter

import dns.name
from dns.edns import EDECode
from dns.rdatatype import RdataType

from resolver.dnssec.validator import Validator
from resolver.lookup import names
from resolver.lookup.effort import Budget, Effort, RejectedError, Trace, WorkLimits
from resolver.lookup.names import ROOT, Name
from resolver.lookup.results import Draft
from resolver.lookup.routing import Upstreams
from resolver.lookup.sources import Sources
from resolver.lookup.steps import Kind, Security, Step
from resolver.lookup.store import Store
from resolver.result import Question, ResolutionError, Result


class Lookup:
    def __init__(
        self, sources: Sources, validator: Validator | None, store: Store, limits: WorkLimits, acted: Counter[str]
    ) -> None:
        self._sources = sources
        self._validator = validator
        self._store = store
        self._limits = limits
        self._acted = acted

    @property
    def cache_bytes(self) -> int:
        return self._store.size

    def flush(self, name: dns.name.Name | None = None) -> None:
        """Forgets `name` and all below it, or everything."""
        top = ROOT if name is None else names.from_dnspython(name)
        self._store.flush(top)
        if self._validator:
            self._validator.flush(top)

    def trusted_forwarder(self, key: bytes, checking_disabled: bool) -> Upstreams | None:
        """The forwarder for an address question, if what it says is taken without validation."""
        route = self._sources.routes.find(names.from_wire(key), RdataType.A)
        return None if self._validator and route.dnssec and not checking_disabled else route.forwarder

    async def resolve(
        self,
        question: Question,
        checking_disabled: bool,
        deadline: float,
        trace: Trace | None = None,
        first_reply: tuple[bytes, str] | None = None,
    ) -> Result:
        """`first_reply` is the trusted forwarder's, if it has been asked already."""
        effort = Effort(Budget(self._limits, self._acted, first_reply=first_reply), deadline, trace)
        draft = Draft()
        name = names.from_wire(question.key)
        visited = {name}
        while True:
            for step in await self._advance(name, question.rdtype, checking_disabled, effort, draft):
                if step.kind is not Kind.ALIAS:
                    return draft.result
                effort.budget.spend("chain_length")
                name = step.answer[-1].target
                if name in visited:
                    raise ResolutionError(EDECode.OTHER, f"the aliases loop at {names.to_text(name)}")
                visited.add(name)

    async def _advance(
        self, name: Name, rdtype: int, checking_disabled: bool, effort: Effort, draft: Draft
    ) -> list[Step]:
        """Adds to the draft as many steps from `name` on as one source gives."""
        route = self._sources.routes.find(name, rdtype)
        validator = self._validator if route.dnssec and not checking_disabled else None
        draft.result.secure &= validator is not None
        known = None if route.forwarder else self._sources.answers.get(name, rdtype, for_client=True)
        if validator and not known:
            known = await validator.synthesise(name, rdtype, effort)

        async def accept(steps: list[Step]) -> list[Step]:
            for at, step in enumerate(steps):
                try:
                    if validator:
                        await validator.validate(step, effort)
                    if step.inferred and step.security is not Security.SECURE:
                        raise RejectedError(EDECode.OTHER, "only an ancestor of the name was denied")
                    await draft.extend(step, self._store.now())
                except RejectedError:
                    if not at:
                        raise
                    # The start of the chain is good. The rest is asked for by its own name.
                    self._sources.answers.forget(step)
                    return steps[:at]
            return steps

        return await self._sources.obtain(
            name, rdtype, effort, accept, known=known, validating=bool(validator), checking_disabled=checking_disabled
        )
