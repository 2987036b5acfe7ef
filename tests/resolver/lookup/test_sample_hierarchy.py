import dns.rcode
import pytest

from resolver.result import ResolutionError
from tests.support import virtual
from tests.support.hierarchy import sample
from tests.support.hierarchy.internet import EPOCH, Internet, resolve


@pytest.fixture(scope="module")
def zones():
    return sample.build(EPOCH)


async def outcome(resolver, case):
    try:
        result = await resolve(resolver, case.name, case.rdtype)
    except ResolutionError:
        return case._replace(rcode="SERVFAIL", secure=False)
    return case._replace(rcode=dns.rcode.to_text(result.rcode), secure=result.secure)


@pytest.mark.parametrize("minimise", [True, False])
def test_every_question_from_a_cold_cache(zones, minimise):
    async def main():
        internet = Internet(zones)
        return [await outcome(internet.resolver(settings={"qname_minimisation": minimise}), c) for c in sample.CASES]

    assert virtual.run(main()) == sample.CASES
