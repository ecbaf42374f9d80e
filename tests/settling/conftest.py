import pytest

from tests.support.messages import TARIFFS
from tests.support.shards import Shards


@pytest.fixture
def shards(redis_server):
    return Shards(redis_server.url, timezone="UTC", tariffs=TARIFFS)
