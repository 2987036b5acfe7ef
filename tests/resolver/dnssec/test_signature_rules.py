"""Which keys and signatures count (RFC 4034 §2 and §3, RFC 4035 §5.2 and §5.3), and for how long."""

import asyncio

import dns.name
import dns.rcode
import dns.rrset
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from dns.dnssectypes import Algorithm
from dns.rdatatype import DNSKEY, DS, A

from tests.support.hierarchy.forgery import forge, genuine, record, renamed, signed
from tests.support.hierarchy.internet import EPOCH, Internet, in_virtual_time, outcome, rcode, resolve, stub
from tests.support.hierarchy.sample import COM, DEEP, LEAF, ROOT, leaf
from tests.support.hierarchy.zones import DAY, SigningKey

WWW = "www.example.com. 600 A 192.0.2.1"
SECURE, INSECURE, BOGUS = "secure 192.0.2.1", "insecure 192.0.2.1", "DNSSEC_BOGUS"
P256 = Algorithm.ECDSAP256SHA256
HOUR = 3600


def example(*others, **options):
    zone = leaf("example.com.", "www 600 A 192.0.2.1\n*.wild A 192.0.2.1", **options)
    return Internet.of(zone, *others), zone


def publish_ds(internet, ds):
    com = internet.zones["com."]
    com.remove("example", "DS")
    com.add(f"example DS {ds}")
    com.sign(EPOCH)


@pytest.mark.parametrize(
    ("role", "change", "expected"),
    [
        ("zsk", {"flags": 256 | 2}, SECURE),
        ("zsk", {"flags": 256 | 128}, BOGUS),
        ("zsk", {"flags": 0}, BOGUS),
        ("zsk", {"protocol": 2}, BOGUS),
        ("ksk", {"flags": 256}, SECURE),
        ("ksk", {"flags": 257 | 128}, "DNSKEY_MISSING"),
        ("ksk", {"flags": 1}, "NO_ZONE_KEY_BIT_SET"),
        ("ksk", {"protocol": 2}, "DNSKEY_MISSING"),
    ],
    ids=str,
)
@in_virtual_time
async def test_only_an_unrevoked_zone_key_of_protocol_3_signs(role, change, expected):
    internet, zone = example()
    key = zone.zsk if role == "zsk" else zone.ksks[0]
    key.dnskey = key.dnskey.replace(**change)
    zone.sign(EPOCH)
    publish_ds(internet, zone.ds())
    assert await outcome(internet.resolver(), "www.example.com") == expected


@in_virtual_time
async def test_the_keys_must_be_signed_by_the_one_that_the_ds_names():
    internet, zone = example()
    forge(internet, LEAF, "example.com. DNSKEY", signed(zone, zone.rrsets[zone.origin, DNSKEY], zone.zsk))
    assert await outcome(internet.resolver(), "www.example.com") == BOGUS


@in_virtual_time
async def test_a_ds_with_only_an_unknown_digest_makes_the_zone_insecure():
    internet, zone = example()
    publish_ds(internet, zone.ds().replace(digest_type=99))
    assert await outcome(internet.resolver(), "www.example.com") == INSECURE


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"signer": dns.name.from_text("EXAMPLE.Com")}, SECURE),
        ({"expiration": EPOCH - HOUR}, SECURE),
        ({"expiration": EPOCH - HOUR - 1}, "SIGNATURE_EXPIRED"),
        ({"inception": EPOCH + 30}, SECURE),
        ({"inception": EPOCH + HOUR}, SECURE),
        ({"inception": EPOCH + HOUR + 1}, "SIGNATURE_NOT_YET_VALID"),
        ({"inception": EPOCH + 1, "expiration": EPOCH}, "SIGNATURE_EXPIRED"),
        ({"expiration": EPOCH + 2**31 + DAY}, "SIGNATURE_EXPIRED"),
        ({"labels": 4}, BOGUS),
        ({"labels": 2}, "NSEC_MISSING"),
        ({"labels": 1}, BOGUS),
    ],
    ids=str,
)
@in_virtual_time
async def test_the_fields_of_a_signature(fields, expected):
    internet, zone = example()
    forge(internet, LEAF, "www.example.com. A", signed(zone, WWW, **fields))
    assert await outcome(internet.resolver(), "www.example.com") == expected


@pytest.mark.parametrize("signer", ["com.", "org.", "ample.com."])
@in_virtual_time
async def test_a_signature_by_the_zones_key_must_name_the_zone(signer):
    """A spoilt signature that does name it leads the validator to the zone's keys."""
    internet, zone = example()
    answer = signed(zone, WWW, signer=dns.name.from_text(signer))
    answer[1].add(zone.signatures[zone.name("www"), A][0].replace(signature=bytes([1] * 64)))
    forge(internet, LEAF, "www.example.com. A", answer)
    assert await outcome(internet.resolver(), "www.example.com") == BOGUS


@pytest.mark.parametrize("victim", ["notexample.com.", "not\\007example.com.", "not\\.example.com."])
@pytest.mark.parametrize("denial", ["nsec", None])
@in_virtual_time
async def test_a_zone_has_no_say_over_a_name_that_only_ends_like_it(victim, denial):
    internet, _ = example(leaf(victim, address=DEEP), denial=denial)
    signer = dns.name.from_text("example.com")
    forge(
        internet, DEEP, f"www.{victim} A", signed(leaf("example.com."), f"www.{victim} 60 A 192.0.2.9", signer=signer)
    )
    assert await outcome(internet.resolver(), f"www.{victim}") == BOGUS


@in_virtual_time
async def test_a_zone_above_an_anchor_cannot_sign_below_it():
    internet, _ = example()
    forge(internet, LEAF, "www.example.com. A", signed(internet.zones["com."], WWW))
    assert await outcome(internet.resolver(anchors=internet.anchors(".", "example.com.")), "www.example.com") == BOGUS


@in_virtual_time
async def test_of_two_signers_the_one_with_more_labels_counts():
    internet, zone = example()
    answer = signed(zone, WWW)
    answer[1].add(signed(internet.zones["com."], WWW)[1][0].replace(signature=bytes([1] * 64)))
    forge(internet, LEAF, "www.example.com. A", answer)
    assert await outcome(internet.resolver(), "www.example.com") == SECURE


@in_virtual_time
async def test_a_zone_cannot_sign_a_dname_above_itself():
    internet, zone = example(leaf("sub.example.com.", address=DEEP, denial=None))
    dname = signed(zone, "example.com. 60 DNAME com.", signer=zone.name("sub"))

    def redirect(query, reply):
        if query.question[0].name == zone.name("www.sub"):
            reply.answer = dname
        return reply

    assert (
        await outcome(internet.resolver(routes=[internet.forward(fault=redirect)]), "www.sub.example.com", "CNAME")
        == BOGUS
    )


@in_virtual_time
async def test_an_unsigned_zone_above_an_anchor_excuses_nothing_below_it():
    internet, _ = example(
        leaf("sub.example.com.", address=DEEP), leaf("low.sub.example.com.", address=COM), denial=None
    )
    internet.faults[DEEP] = lambda query, reply: (
        rcode(dns.rcode.SERVFAIL)(query, reply) if query.question[0].rdtype == DS else reply
    )
    routes = [stub("low.sub.example.com", COM)]
    resolver = internet.resolver(anchors=internet.anchors(".", "sub.example.com."), routes=routes)
    assert await outcome(resolver, "www.low.sub.example.com") == "NO_REACHABLE_AUTHORITY"


@pytest.mark.parametrize(
    ("negative", "expected"),
    [("com", SECURE), ("example.com", INSECURE), ("WWW.example.com", INSECURE), ("ww.example.com", SECURE)],
)
@in_virtual_time
async def test_the_closest_anchor_counts_and_a_negative_one_wins_a_tie(negative, expected):
    internet, _ = example()
    resolver = internet.resolver(anchors=internet.anchors(".", "example.com.", negative=[negative]))
    assert await outcome(resolver, "www.example.com") == expected


@pytest.mark.parametrize(
    ("rdtype", "datas"),
    [
        ("A", ["192.0.2.200", "192.0.2.3", "192.0.2.65"]),
        ("MX", ["65 B.example.com.", "65 a.example.com.", "65 aa.example.com.", "65 \\196.example.com."]),
        ("NAPTR", ['1 1 "U" "SIP" "" Host.Example.com.']),
        ("TXT", ['"b"', '"aa"', '"B"']),
    ],
)
@in_virtual_time
async def test_records_are_checked_in_canonical_form_and_order(rdtype, datas):
    internet, zone = example()
    rrset = dns.rrset.from_text_list("X.eXample.com.", 60, "IN", rdtype, datas)
    forge(internet, LEAF, f"x.example.com. {rdtype}", signed(zone, rrset))
    assert (await resolve(internet.resolver(), "x.example.com", rdtype)).secure


@in_virtual_time
async def test_an_ecdsa_signature_cannot_be_padded():
    internet, zone = example()
    rrset, (rrsig,) = signed(zone, WWW)
    padded = rrsig.replace(signature=rrsig.signature[:32] + b"\0" + rrsig.signature[32:])
    forge(internet, LEAF, "www.example.com. A", [rrset, dns.rrset.from_rdata(rrset.name, 600, padded)])
    assert await outcome(internet.resolver(), "www.example.com") == BOGUS


def rsa_key(primes, exponent):
    """From Mersenne primes, since a key of any size is then made at once."""
    p, q = (2**bits - 1 for bits in primes)
    d = pow(exponent, -1, (p - 1) * (q - 1))
    numbers = rsa.RSAPrivateNumbers(
        p, q, d, d % (p - 1), d % (q - 1), pow(q, -1, p), rsa.RSAPublicNumbers(exponent, p * q)
    )
    key = SigningKey(P256, "replaced", 256)
    key.private = numbers.private_key(unsafe_skip_rsa_key_validation=True)
    public = [number.to_bytes((number.bit_length() + 7) // 8) for number in (exponent, p * q)]
    key.dnskey = key.dnskey.replace(algorithm=Algorithm.RSASHA256, key=bytes([len(public[0])]) + b"".join(public))
    return key


@pytest.mark.parametrize(
    ("primes", "exponent", "expected"),
    [((607, 521), 2**61 - 1, SECURE), ((607, 521), 2**89 - 1, BOGUS), ((2281, 2203), 65537, BOGUS)],
    ids=["within the limits", "long exponent", "long modulus"],
)
@in_virtual_time
async def test_an_rsa_key_that_is_costly_to_check_signs_nothing(primes, exponent, expected):
    internet, zone = example()
    key, keys = rsa_key(primes, exponent), zone.rrsets[zone.origin, DNSKEY]
    keys.add(key.dnskey)
    zone.signatures[zone.origin, DNSKEY] = zone.signature(keys)
    forge(internet, LEAF, "www.example.com. A", [record(WWW), zone.signature(record(WWW), [key])])
    assert await outcome(internet.resolver(), "www.example.com") == expected


@pytest.mark.parametrize(
    ("rdtype", "limit"),
    [(rdtype, limit) for rdtype in (DS, DNSKEY) for limit in ({"original_ttl": 100}, {"expiration": EPOCH + 100})],
    ids=str,
)
@in_virtual_time
async def test_trust_in_a_key_ends_with_the_records_that_gave_it(rdtype, limit):
    internet, zone = example()
    holder, key = (internet.zones["com."], None) if rdtype == DS else (zone, zone.ksks[0])
    holder.signatures[zone.origin, rdtype] = signed(holder, holder.rrsets[zone.origin, rdtype], key, **limit)[1]
    resolver = internet.resolver(min_ttl=3600 if "expiration" in limit else 0)
    assert await outcome(resolver, "www.example.com") == SECURE
    expired = signed(holder, holder.rrsets[zone.origin, rdtype], key, expiration=EPOCH - HOUR)
    holder.signatures[zone.origin, rdtype] = expired[1]
    await asyncio.sleep(101)
    assert await outcome(resolver, "x.wild.example.com") == "SIGNATURE_EXPIRED"


@in_virtual_time
async def test_an_answer_ends_with_the_first_of_its_signatures():
    internet, zone = example()
    reply = genuine(zone, "x.wild.example.com")
    answer = renamed(signed(zone, "*.wild.example.com. 60 A 192.0.2.1"), "x.wild.example.com.")
    forge(internet, LEAF, "x.wild.example.com. A", answer, signed(zone, reply.authority[0], expiration=EPOCH + 30))
    resolver = internet.resolver()
    for label in "xy":
        result = await resolve(resolver, f"{label}.wild.example.com")
        assert (result.answer[0].ttl, result.expires) == (30, EPOCH + 30)


@in_virtual_time
async def test_keys_with_a_ttl_of_zero_are_fetched_once_for_a_question():
    internet, zone = example()
    forge(
        internet,
        LEAF,
        "example.com. DNSKEY",
        signed(zone, zone.rrsets[zone.origin, DNSKEY], zone.ksks[0], original_ttl=0),
    )
    assert await outcome(internet.resolver(max_ttl=0), "www.example.com") == SECURE
    assert internet.asked(LEAF).count("example.com. DNSKEY") == 1


@pytest.mark.parametrize(("code", "remembered"), [(dns.rcode.NOERROR, True), (dns.rcode.SERVFAIL, False)])
@in_virtual_time
async def test_bogus_keys_are_remembered_for_seconds_and_unreachable_ones_not_at_all(code, remembered):
    internet, _ = example()
    forge(internet, LEAF, "example.com. DNSKEY", code=code)
    resolver = internet.resolver()
    assert await outcome(resolver, "www.example.com") == ("DNSKEY_MISSING" if remembered else "NO_REACHABLE_AUTHORITY")
    internet.faults.clear()
    assert await outcome(resolver, "www.example.com") == ("DNSKEY_MISSING" if remembered else SECURE)
    await asyncio.sleep(6)
    assert await outcome(resolver, "www.example.com") == SECURE


@in_virtual_time
async def test_one_questions_spent_budget_does_not_make_a_zone_bogus():
    resolver = example()[0].resolver(settings={"signature_checks": 4})
    assert [await outcome(resolver, "www.example.com") for _ in range(2)] == [BOGUS, SECURE]


@pytest.mark.parametrize(
    ("flags", "ttl", "revoked_on", "trusted"),
    [
        (257, 3600, None, True),
        (256, 3600, None, False),
        (1, 3600, None, False),
        (257, 40 * DAY, None, False),
        (257, 3600, 20, False),
    ],
    ids=["a key-signing key", "no SEP bit", "no zone bit", "a TTL past the hold-down", "its sponsor is revoked"],
)
@in_virtual_time
async def test_which_new_root_keys_are_trusted_after_31_days(flags, ttl, revoked_on, trusted):
    internet = Internet.of()
    root, resolver = internet.zones["."], internet.resolver(rollover=internet.rollover(), max_ttl=3600)
    old, second, new = root.ksks[0], SigningKey(P256, "second", 257), SigningKey(P256, "new", flags)

    async def publish(day, *keys):
        await asyncio.sleep(day * DAY - asyncio.get_running_loop().time())
        root.ksks = list(keys)
        root.sign(EPOCH, until=999 * DAY)
        root.rrsets[root.origin, DNSKEY].ttl = ttl if new in keys else 3600
        root.signatures[root.origin, DNSKEY] = root.signature(root.rrsets[root.origin, DNSKEY])
        return await outcome(resolver, ".", "TXT")

    await publish(0, old, second)
    await publish(31, old, second, new)
    if revoked_on:
        await publish(31 + revoked_on, SigningKey(P256, ". KSK", 257 | 128), second, new)
    assert await publish(62, second, new) == "secure NODATA"
    assert await publish(63, new) == ("secure NODATA" if trusted else "DNSKEY_MISSING")


@in_virtual_time
async def test_a_signature_with_more_labels_than_its_owner_is_no_wildcards():
    internet, zone = example()
    answer = renamed(signed(zone, f"*.{WWW}", labels=4), "www.example.com.")
    forge(internet, LEAF, "www.example.com. A", answer)
    assert await outcome(internet.resolver(), "www.example.com") == BOGUS


@in_virtual_time
async def test_min_ttl_does_not_keep_an_answer_past_its_signature():
    internet, zone = example()
    forge(internet, LEAF, "www.example.com. A", signed(zone, WWW, expiration=EPOCH + 100))
    resolver = internet.resolver(min_ttl=3600)
    assert await outcome(resolver, "www.example.com") == SECURE
    forge(internet, LEAF, "www.example.com. A", signed(zone, WWW, expiration=EPOCH - HOUR))
    await asyncio.sleep(101)
    assert await outcome(resolver, "www.example.com") == "SIGNATURE_EXPIRED"


@in_virtual_time
async def test_the_roots_keys_are_fetched_again_after_half_their_ttl():
    """RFC 5011 §2.3."""
    internet = Internet.of()
    root = internet.zones["."]
    root.rrsets[root.origin, DNSKEY].ttl = 4 * 3600
    root.signatures[root.origin, DNSKEY] = root.signature(root.rrsets[root.origin, DNSKEY])
    resolver = internet.resolver(rollover=internet.rollover())
    for wait, fetches in ((0, 1), (6800, 1), (401, 2)):
        await asyncio.sleep(wait)
        await resolve(resolver, ".", "TXT")
        assert internet.asked(ROOT).count(". DNSKEY") == fetches
