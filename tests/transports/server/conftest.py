import pytest

from tests.support.rig import Rig


@pytest.fixture(scope="session")
def standard_rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("listeners")) as rig:
        yield rig


@pytest.fixture
def rig(standard_rig):
    """A server with the default settings, shared between tests. Its counters begin at zero."""
    with standard_rig.case():
        yield standard_rig
