import pytest

from tests.support.checkpoints import CheckpointedProject


@pytest.fixture
def project(tmp_path):
    return CheckpointedProject(tmp_path)
