import pytest

import gpuc
from tests.runtime import application


@pytest.fixture
def adopted():
    with application.own_context():
        yield gpuc.adopt_context()
