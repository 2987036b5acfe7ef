"""Decides whether a step is secure, insecure or bogus (RFC 4035 §4.3)."""

import logging
from collections.abc import Iterable

from dns.edns import EDECode
from dns.rdatatype import RdataType

from resolver.dnssec.aggressive import Denials
from resolver.dnssec.anchors import Anchors
from resolver.dnssec.links import Link, read_link
from resolver.dnssec.proofs import Proof, Prover
from resolver.dnssec.rollover import Rollover
from resolver.dnssec.signatures import Keyring, Verified, signers, verify
from resolver.dnssec.trust import Sources, Trust
from resolver.result import ResolutionError
from resolver.rrcache.effort import Effort, OverBudgetError, RejectedError
from resolver.rrcache.steps import PROOF_TYPES, Kind, Security, Step, summary
from resolver.rrcache.store import Store
from resolver.wire import names
from resolver.wire.names import Name
from resolver.wire.records import ExtendedError, RRset, holder

log = logging.getLogger(__name__)

WARN_AGAIN = 3600


class Validator:
    def __init__(
        self, anchors: Anchors, rollover: Rollover | None, sources: Sources, store: Store, *, aggressive: bool = True
    ) -> None:
        """With `rollover`, that decides which of the root's keys are trusted."""
        self._anchors = anchors
        self._sources = sources
        self._store = store
        self._trust = Trust(anchors, rollover, sources, store, self._check_ds, self._warn_if_stripped)
        self._denials = Denials(store) if aggressive else None
        self._quiet_until: dict[str, int] = {}

    def flush(self, name: Name) -> None:
        if self._denials:
            self._denials.flush(name)

    async def synthesise(self, name: Name, rdtype: int, routed_by: Name, effort: Effort) -> list[Step]:
        """Makes the answer from validated records at hand, but none from above the name's anchor or routing zone."""
        if (anchor := self._anchors.covering(holder(name, rdtype))) is None:
            return []
        highest = max(anchor, routed_by, key=len)
        step = self._sources.answers.redirect(name, rdtype, highest)
        if not step and self._denials:
            step = await self._denials.synthesise(name, rdtype, highest, effort.budget)
        return [step] if step else []

    async def validate(self, step: Step, effort: Effort) -> None:
        """Sets the step's security and caps its TTLs.

        Raises RejectedError if the step is bogus, and ResolutionError if the chain of trust above it is.
        """
        if step.security is Security.UNCHECKED:
            await self._judge(step, effort)
            self._sources.answers.put(step)
            if effort.trace:
                _note_verdict(step, effort)
        if step.contradicted and step.security is Security.SECURE:
            raise RejectedError(EDECode.DNSSEC_BOGUS, f"the CNAME for {step} does not follow from the signed DNAME")
        _require_secure_if_inferred(step)

    async def _check_ds(self, step: Step, effort: Effort) -> bool:
        proof = await self._judge(step, effort, any_denial=True)
        _require_secure_if_inferred(step)
        self._sources.answers.put(step)
        return proof is not None and proof.delegation

    async def _judge(self, step: Step, effort: Effort, *, any_denial: bool = False) -> Proof | None:
        # The name that the signing zone must hold. For DS it is above the question's, so the chain only leads up.
        subject = holder(step.name, step.rdtype)
        if step.answer:
            subject = min(subject, step.answer[0].name, key=len)
        anchor = self._anchors.covering(holder(step.name, step.rdtype))
        # Signatures have no signatures (RFC 4035 §2.2).
        if anchor is None or (step.kind is Kind.DATA and step.rdtype == RdataType.RRSIG):
            step.security = Security.INSECURE
            return None
        passed = [cut for cut in step.origin.cuts if names.within(cut, anchor) and names.within(subject, cut)]
        if await self._is_unsigned(step, passed, effort):
            return None
        claimed = {zone for rrset in step.answer[:1] or step.authority for zone in signers(rrset)}
        zones = [zone for zone in claimed if names.within(subject, zone) and names.within(zone, anchor)]
        try:
            if not zones:
                await self._excuse(step, passed[-1] if passed else None, anchor, subject, effort)
                return None
            return await self._judge_signed(step, max(zones, key=len), effort, any_denial)
        except RejectedError:
            self._warn_if_stripped(step)
            raise

    async def _is_unsigned(self, step: Step, cuts: Iterable[Name], effort: Effort) -> bool:
        """Marks the step insecure if the chain of trust ends at one of these names."""
        for name in cuts:
            if (cut := await self._trust.cut(name, effort)).insecure:
                step.security, step.remark = Security.INSECURE, cut.remark
                return True
        return False

    async def _excuse(self, step: Step, reached: Name | None, anchor: Name, subject: Name, effort: Effort) -> None:
        """Looks for an unsigned delegation that no referral has shown, to explain why signatures are missing."""
        between = names.descent(reached, subject)[1:] if reached else names.descent(anchor, subject)
        try:
            if await self._is_unsigned(step, between, effort):
                return
        except OverBudgetError:
            raise
        except ResolutionError as error:
            raise RejectedError(*error.error) from None
        if any(rrset.signatures for rrset in step.answer):
            raise RejectedError(EDECode.DNSSEC_BOGUS, f"{step} is signed by a zone that does not hold it")
        raise RejectedError(EDECode.RRSIGS_MISSING, f"the answer for {step} has no signature, but its zone is signed")

    async def _judge_signed(self, step: Step, zone: Name, effort: Effort, any_denial: bool) -> Proof | None:
        if await self._is_unsigned(step, [zone], effort):
            return None
        if not (keys := (await self._trust.cut(zone, effort)).keys):
            raise RejectedError(EDECode.DNSSEC_BOGUS, f"{step} is signed by {names.to_text(zone)}, which is no zone")
        checks: list[Verified] = []
        source = None
        if step.answer:
            checks.append(await verify(step.answer[0], zone, keys, self._store.now(), effort.budget))
            source = checks[0].owner if checks[0].owner != step.answer[0].name else None
        authority, links = await self._check_authority(step, zone, keys, checks, effort, source is not None)
        proof, remark = None, None
        if source or not step.answer:
            limit = effort.budget.limits.nsec3_iterations
            if any(link.hashing and link.hashing.iterations > limit for link in links):
                effort.budget.acted["nsec3_iterations"] += 1
                text = f"{names.to_text(zone)} uses more than {limit} NSEC3 iterations"
                remark = ExtendedError(EDECode.UNSUPPORTED_NSEC3_ITERATIONS_VALUE, text)
            else:
                proof = await _prove(step, zone, links, source, effort, any_denial)
        step.authority, step.remark = authority, remark
        step.security = Security.INSECURE if remark or (proof and proof.opt_out) else Security.SECURE
        # RFC 4035 §5.3.3.
        step.signed_until = min(check.until for check in checks)
        step.cap_ttls(min(step.signed_until - step.origin.received, *(check.original_ttl for check in checks)))
        if self._denials and proof and not proof.opt_out:
            self._denials.learn(zone, step, proof.links, source)
        return proof

    async def _check_authority(
        self, step: Step, zone: Name, keys: Keyring, checks: list[Verified], effort: Effort, expanded: bool
    ) -> tuple[tuple[RRset, ...], list[Link]]:
        """The records that belong to this step, all verified, and the links among them. Adds to `checks`."""
        kept: list[RRset] = []
        links: list[Link] = []
        for rrset in step.authority if expanded or not step.answer else ():
            is_proof = rrset.rdtype in PROOF_TYPES
            if is_proof and not (names.within(rrset.name, zone) and (zone in signers(rrset) or not rrset.signatures)):
                continue  # Another step's, in another zone.
            if not is_proof and rrset.name != zone:
                raise RejectedError(EDECode.DNSSEC_BOGUS, f"the SOA that denies {step} is not the signing zone's")
            checks.append(await verify(rrset, zone, keys, self._store.now(), effort.budget))
            kept.append(rrset)
            if is_proof:
                links += filter(None, (read_link(rrset, rdata, checks[-1].owner, zone) for rdata in rrset.rdatas))
        return tuple(kept), links

    def _warn_if_stripped(self, step: Step) -> None:
        origin, now = step.origin, self._store.now()
        stripped = origin.forwarded and not any(rrset.signatures for rrset in step.rrsets)
        if stripped and now >= self._quiet_until.get(origin.server, 0):
            self._quiet_until[origin.server] = now + WARN_AGAIN
            log.warning(
                "the forwarder %s gave no DNSSEC signatures for a signed zone, so the answer failed validation. "
                "If it strips them, use another, or --no-dnssec; for a private zone, set dnssec = false",
                origin.server,
            )


async def _prove(
    step: Step, zone: Name, links: list[Link], source: Name | None, effort: Effort, any_denial: bool
) -> Proof:
    """With `any_denial` an NXDOMAIN may turn out to be NODATA: old servers get that wrong for empty non-terminals."""
    hashings = list(dict.fromkeys(link.hashing for link in links))
    prover = Prover(zone, [None] if None in hashings else hashings, lambda _: links, effort.budget)
    if source:
        proof = await prover.no_closer(step.answer[0].name, source)
    elif step.kind is Kind.NODATA:
        proof = await prover.no_type(step.name, step.rdtype)
    else:
        proof = await prover.no_name(step.name)
        if not proof and any_denial and (proof := await prover.no_type(step.name, step.rdtype)):
            step.kind = Kind.NODATA
    if proof:
        return proof
    claim = "the wildcard answer" if source else step.kind.name
    raise RejectedError(EDECode.NSEC_MISSING, f"no NSEC or NSEC3 record proves {claim} for {step}")


def _require_secure_if_inferred(step: Step) -> None:
    if step.inferred and step.security is not Security.SECURE:
        raise RejectedError(EDECode.OTHER, "only an ancestor of the name was denied")


def _note_verdict(step: Step, effort: Effort) -> None:
    if step.security is Security.SECURE:
        effort.note("secure", step.name, f"{summary([step])} is validly signed")
    else:
        cause = "an opt-out range covers" if step.signed_until else "no chain of trust reaches"
        effort.note("insecure", step.name, step.remark.text if step.remark else f"{cause} {step}")
