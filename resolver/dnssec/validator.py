"""Decides whether a step is secure, insecure or bogus (RFC 4035 §4.3)."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial

import cython
from dns.edns import EDECode
from dns.rdatatype import RdataType

from resolver.dnssec.aggressive import Denials
from resolver.dnssec.anchors import Anchors
from resolver.dnssec.links import Link, read_link
from resolver.dnssec.proofs import Proof, Prover
from resolver.dnssec.rollover import Rollover
from resolver.dnssec.signatures import Keyring, Verified, Verifier, signers
from resolver.dnssec.trust import Cut, KeySource, Trust
from resolver.dnssec.usual import UsualReplies
from resolver.result import KnownDownError, ResolutionError
from resolver.rrcache.delegation import Delegation
from resolver.rrcache.effort import AncestorExistsError, Effort, OverBudgetError, RejectedError
from resolver.rrcache.steps import (
    DATA,
    INSECURE,
    NODATA,
    NXDOMAIN,
    PROOF_TYPES,
    SECURE,
    UNCHECKED,
    Step,
    summary,
)
from resolver.rrcache.store import Store
from resolver.wire import names
from resolver.wire.names import Name
from resolver.wire.records import ExtendedError, RRset, holder

_A, _DS, _RRSIG = RdataType.A.value, RdataType.DS.value, RdataType.RRSIG.value


class Validator:
    def __init__(
        self, anchors: Anchors, rollover: Rollover | None, sources: KeySource, store: Store, *, aggressive: bool = True
    ) -> None:
        """With `rollover`, that decides which of the root's keys are trusted."""
        self._anchors = anchors
        self._sources = sources
        self.verifier = Verifier(store)
        self._trust = Trust(anchors, rollover, sources, store, self.verifier, self._check_ds)
        self._denials = Denials(store) if aggressive else None
        self.usual = UsualReplies(anchors, self._trust, self.verifier, self._denials)

    def flush(self, name: Name) -> None:
        if self._denials:
            self._denials.flush(name)

    def forget_keys(self, zone: Name) -> None:
        """Has the zone's DS and keys fetched again, since a domain that moves often changes them."""
        self._trust.forget(zone)

    def prepare(self, name: Name, rdtype: int, effort: Effort, forwarded: bool) -> Effort:
        """Has the keys fetched beside a question that is about to be asked. Returns the effort to ask it with."""
        if (anchor := self._anchors.covering(name := holder(name, rdtype))) is None:
            return effort
        if forwarded:
            self._trust.guess_zones(name, anchor, effort)
            return effort
        return effort.telling(partial(self._entering, anchor, effort))

    def _entering(self, anchor: Name, effort: Effort, delegation: Delegation, _: Effort) -> None:
        self._trust.follow_referrals([cut for cut in delegation.cuts if names.within(cut, anchor)], effort)

    async def synthesise(self, name: Name, rdtype: int, routed_by: Name, effort: Effort) -> list[Step]:
        """Makes the answer from validated records at hand, but none from above the name's anchor or routing zone."""
        if (anchor := self._anchors.covering(holder(name, rdtype))) is None:
            return []
        highest = max(anchor, routed_by, key=len)
        step = self._sources.rrsets.redirect(name, rdtype, highest)
        if not step and self._denials:
            step = await self._denials.synthesise(name, rdtype, highest, effort.budget)
        return [step] if step else []

    @cython.locals(step=Step, effort=Effort)
    async def validate(self, step: Step, effort: Effort, beside: tuple[RRset, ...] = ()) -> None:
        """Sets the step's security and caps its TTLs. `beside` has the proofs that came with the alias before it.

        Raises RejectedError if the step is bogus, and ResolutionError if the chain of trust above it is.
        """
        if step.security is UNCHECKED:
            if beside and await self._is_shown_unsigned(step, beside, effort):
                step.security = INSECURE
            else:
                await self._judge(step, effort)
            self._sources.rrsets.put(step)
            if effort.trace:
                _note_verdict(step, effort)
        if step.contradicted and step.security is SECURE:
            raise RejectedError(EDECode.DNSSEC_BOGUS, f"the CNAME for {step} does not follow from the signed DNAME")

    @cython.locals(step=Step)
    async def _is_shown_unsigned(self, step: Step, proofs: tuple[RRset, ...], effort: Effort) -> bool:
        """Whether these prove a delegation without DS above the step, as an answer to a question for DS could."""
        own = step.answer[0] if step.answer else step.soa
        lowest = holder(step.name, step.rdtype)
        if (anchor := self._anchors.covering(lowest)) is None:
            return False
        lowest = min([lowest, own.name, *signers(own)], key=len) if own else lowest
        above = [z for rrset in proofs for z in signers(rrset) if names.below(lowest, z) and names.within(z, anchor)]
        if not above or not names.within(step.name, lowest):
            return False
        zone, *between = names.descent(max(above, key=len), lowest)
        if any(map(self._trust.is_signed, between)) or not (keys := (await self._trust.cut(zone, effort)).keys):
            return False
        with suppress(RejectedError):
            _, links = await self._check_authority(step, proofs, zone, keys, [], effort)
            prover = _prover(zone, [link for link in links if not _is_costly(link, effort)], effort)
            for name in between:
                if (proof := await prover.no_type(name, _DS)) and (proof.delegation or proof.opt_out):
                    return True
        return False

    async def _check_ds(self, step: Step, effort: Effort) -> bool:
        """The chain of trust needs only the proof, so an SOA that was edited after signing breaks no zone below."""
        try:
            proof = await self._judge(step, effort)
        except RejectedError:
            proofs = tuple([rrset for rrset in step.authority if rrset.rdtype in PROOF_TYPES])
            if not (proofs and step.soa):
                raise
            self._sources.rrsets.forget(step)
            step.authority = proofs
            proof = await self._judge(step, effort)
        self._sources.rrsets.put(step)
        return proof is not None and proof.delegation

    @cython.locals(step=Step, known=Cut)
    async def _judge(self, step: Step, effort: Effort) -> Proof | None:
        # The name that the signing zone must hold. For DS it is above the question's, so the chain only leads up.
        subject = holder(step.name, step.rdtype)
        if step.answer:
            subject = min(subject, step.answer[0].name, key=len)
        anchor = self._anchors.covering(holder(step.name, step.rdtype))
        # Signatures have no signatures (RFC 4035 §2.2).
        if anchor is None or (step.kind is DATA and step.rdtype == _RRSIG):
            step.security = INSECURE
            return None
        if names.within(subject, anchor) and (known := self._trust.closest(subject, anchor)) and known.insecure:
            step.security, step.remark = INSECURE, known.remark
            return None
        passed = [cut for cut in step.origin.cuts if names.within(cut, anchor) and names.within(subject, cut)]
        if await self._is_unsigned(step, passed, effort):
            return None
        claimed = {zone for rrset in step.answer[:1] or step.authority for zone in signers(rrset)}
        zones = [zone for zone in claimed if names.within(subject, zone) and names.within(zone, anchor)]
        if zones:
            return await self._judge_signed(step, max(zones, key=len), effort)
        await self._excuse(step, passed[-1] if passed else None, anchor, subject, effort)
        return None

    async def _is_unsigned(self, step: Step, cuts: Iterable[Name], effort: Effort) -> bool:
        """Marks the step insecure if the chain of trust ends at one of these names."""
        for name in cuts:
            if (cut := await self._trust.cut(name, effort)).insecure:
                step.security, step.remark = INSECURE, cut.remark
                return True
        return False

    async def _excuse(self, step: Step, reached: Name | None, anchor: Name, subject: Name, effort: Effort) -> None:
        """Looks for an unsigned delegation that no referral has shown, to explain why signatures are missing."""
        between = names.descent(reached, subject)[1:] if reached else names.descent(anchor, subject)
        fault = None
        for name in between:
            try:
                if await self._is_unsigned(step, (name,), effort):
                    return
            except (OverBudgetError, KnownDownError):
                raise
            except ResolutionError as error:
                fault = fault or error.error
                if error.error.code != EDECode.NO_REACHABLE_AUTHORITY:  # Some servers refuse an empty non-terminal.
                    break
        if fault:
            raise RejectedError(*fault)
        if any(rrset.signatures for rrset in step.answer):
            raise RejectedError(EDECode.DNSSEC_BOGUS, f"{step} is signed by a zone that does not hold it")
        raise RejectedError(EDECode.RRSIGS_MISSING, f"the answer for {step} has no signature, but its zone is signed")

    @cython.locals(step=Step, cut=Cut)
    async def _judge_signed(self, step: Step, zone: Name, effort: Effort) -> Proof | None:
        cut = await self._trust.cut(zone, effort)
        if cut.insecure:
            step.security, step.remark = INSECURE, cut.remark
            return None
        if not (keys := cut.keys):
            raise RejectedError(EDECode.DNSSEC_BOGUS, f"{step} is signed by {names.to_text(zone)}, which is no zone")
        checks: list[Verified] = []
        source = None
        if step.answer:
            checks.append(await self.verifier.verify(step.answer[0], zone, keys, effort.budget))
            source = checks[0].owner if checks[0].owner != step.answer[0].name else None
        authority: tuple[RRset, ...] = ()
        proof, remark = None, None
        if source or not step.answer:
            authority, links = await self._check_authority(step, step.authority, zone, keys, checks, effort)
            if any(_is_costly(link, effort) for link in links):
                effort.budget.acted["nsec3_iterations"] += 1
                text = f"{names.to_text(zone)} uses more than {effort.budget.limits.nsec3_iterations} NSEC3 iterations"
                remark = ExtendedError(EDECode.UNSUPPORTED_NSEC3_ITERATIONS_VALUE, text)
            else:
                proof = await _prove(step, zone, links, source, effort)
        reusable = proof and not proof.opt_out and not any(link.is_minimal for link in proof.links)
        step.authority, step.remark = authority, remark
        step.security = INSECURE if remark or (proof and proof.opt_out) else SECURE
        step.limit([check.original_ttl for check in checks], min(check.until for check in checks))
        cut.has_hosts = cut.has_hosts or _shows_a_host(step, zone)
        if self._denials and proof and reusable:
            self._denials.learn(zone, step, proof.links, source)
        return proof

    async def _check_authority(
        self, step: Step, rrsets: Iterable[RRset], zone: Name, keys: Keyring, checks: list[Verified], effort: Effort
    ) -> tuple[tuple[RRset, ...], list[Link]]:
        """Those of `rrsets` that belong to the zone, all verified, and the links among them. Adds to `checks`."""
        kept: list[RRset] = []
        links: list[Link] = []
        for rrset in rrsets:
            is_proof = rrset.rdtype in PROOF_TYPES
            if is_proof and not (names.within(rrset.name, zone) and (zone in signers(rrset) or not rrset.signatures)):
                continue  # Another step's, in another zone.
            if not is_proof and names.below(zone, rrset.name):
                continue  # The SOA of a zone above, which a load balancer takes itself for.
            if not is_proof and rrset.name != zone:
                raise RejectedError(EDECode.DNSSEC_BOGUS, f"the SOA that denies {step} is not the signing zone's")
            checks.append(await self.verifier.verify(rrset, zone, keys, effort.budget))
            kept.append(rrset)
            if is_proof:
                links += filter(None, (read_link(rrset, rdata, checks[-1].owner, zone) for rdata in rrset.rdatas))
        return tuple(kept), links


def _is_costly(link: Link, effort: Effort) -> bool:
    return link.hashing is not None and link.hashing.iterations > effort.budget.limits.nsec3_iterations


def _prover(zone: Name, links: list[Link], effort: Effort) -> Prover:
    hashings = list(dict.fromkeys(link.hashing for link in links))
    return Prover(zone, [None] if None in hashings else hashings, lambda _: links, effort.budget)


def _shows_a_host(step: Step, zone: Name) -> bool:
    """A top-level domain denies mistyped names too, so its NXDOMAIN shows nothing."""
    own_data = step.security is SECURE and step.name != zone and step.rdtype != _DS
    return own_data and (step.kind is not NXDOMAIN or names.depth(zone) > 1)


async def _prove(step: Step, zone: Name, links: list[Link], source: Name | None, effort: Effort) -> Proof:
    """An NXDOMAIN may turn out to be NODATA, since the proof is signed and the response code is not.

    Old servers get it wrong for empty non-terminals, and a forwarder may put it on a compact denial (RFC 9824 §5).
    """
    prover = _prover(zone, links, effort)
    if source:
        proof = await prover.no_closer(step.answer[0].name, source)
    elif step.kind is NODATA:
        proof = await prover.no_type(step.name, step.rdtype)
    else:
        proof = await prover.no_name(step.name)
        if not proof and step.denied_ancestor:
            if (other := await prover.no_type(step.denied_ancestor, _A)) and not other.opt_out:
                raise AncestorExistsError(EDECode.NSEC_MISSING, f"{names.to_text(step.denied_ancestor)} exists")
        elif not proof and (other := await prover.no_type(step.name, step.rdtype)):
            # An opt-out range does not show that the name exists, so it excuses only a denial of DS.
            proof = other if not other.opt_out or step.rdtype == _DS else None
            step.kind = NODATA if proof else step.kind
    if proof:
        return proof
    claim = "the wildcard answer" if source else step.kind.name
    raise RejectedError(EDECode.NSEC_MISSING, f"no NSEC or NSEC3 record proves {claim} for {step}")


def _note_verdict(step: Step, effort: Effort) -> None:
    if step.security is SECURE:
        effort.note("secure", step.name, f"{summary([step])} is validly signed")
    else:
        cause = "an opt-out range covers" if step.signed_until else "no chain of trust reaches"
        effort.note("insecure", step.name, step.remark.text if step.remark else f"{cause} {step}")
