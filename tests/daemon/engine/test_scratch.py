import fcntl
import os

import pytest

from fuse_daemon.engine.scratch import Scratch, remove_leftovers

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("first_to_close", [0, 1])
async def test_two_holders_of_a_loop_leave_each_others_files_alone(tmp_path, first_to_close):
    holders = [Scratch(tmp_path, "loop"), Scratch(tmp_path, "loop")]
    for holder in holders:
        (holder.path / "note").write_text("kept")
    await holders.pop(first_to_close).aclose()
    assert (holders[0].path / "note").read_text() == "kept"
    await holders[0].aclose()
    assert not list((tmp_path / "tmp").iterdir())


async def test_a_loop_that_wakes_gets_the_same_path(tmp_path):
    asleep = Scratch(tmp_path, "loop")
    await asleep.aclose()
    assert Scratch(tmp_path, "loop").path == asleep.path


async def test_what_crashes_left_goes_with_the_loop(tmp_path):
    for name in ("loop", "loop", "other"):
        Scratch(tmp_path, name)
    remove_leftovers(tmp_path, "loop")
    assert [path.name for path in (tmp_path / "tmp").iterdir()] == ["other"]


async def test_a_command_can_lock_the_directory(tmp_path):
    descriptor = os.open(Scratch(tmp_path, "loop").path, os.O_RDONLY)
    try:
        assert fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB) is None
    finally:
        os.close(descriptor)
