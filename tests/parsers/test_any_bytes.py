import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.parsers.targets import all_targets

TARGETS = all_targets()
EDGES = st.sampled_from([b"", b"\0", b"\1", b"\x3f", b"\x40", b"\x80", b"\xc0", b"\xc0\x0c", b"\xff", b"\n", b" "])


@st.composite
def damaged(draw, samples):
    """Random bytes seldom get past the first field, so most input is a good sample with a few edits."""
    data = draw(st.sampled_from(samples))
    for _ in range(draw(st.integers(1, 3))):
        at, insert = draw(st.integers(0, len(data))), draw(EDGES | st.binary(max_size=4))
        removed = draw(st.sampled_from([len(insert), len(insert), len(insert), 0, 1, len(data)]))
        data = data[:at] + insert + data[at + removed :]
    return data


@pytest.mark.parametrize("name", TARGETS)
def test_samples(name):
    for sample in TARGETS[name].samples:
        TARGETS[name].check(sample)


@pytest.mark.parametrize("name", TARGETS)
def test_damaged_and_arbitrary_bytes(name):
    check, samples = TARGETS[name]

    @settings(max_examples=150)
    @given(damaged(samples) | damaged(samples).map(lambda data: data * 2) | st.binary())
    def holds(data):
        check(data)

    holds()
