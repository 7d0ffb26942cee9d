import pytest

from tiger.errors import FullError
from tiger.tasks import task_group


@pytest.mark.parametrize(("error", "seen"), [(FullError, FullError), (KeyError, ExceptionGroup)])
async def test_only_an_expected_error_leaves_its_group(error, seen):
    async def fail():
        raise error

    with pytest.raises(seen):
        async with task_group() as tasks:
            tasks.create_task(fail())
