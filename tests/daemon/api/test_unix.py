import os

import anyio
import pytest

from fuse_daemon.api import unix
from fuse_proto.local import SocketAddress, socket_path


@pytest.mark.anyio
async def test_a_connection_from_another_user_is_closed_unserved(tmp_path, monkeypatch, caplog):
    os.close(unix.claim(tmp_path))
    listener, caller = unix.listen(tmp_path), os.geteuid()
    monkeypatch.setattr(os, "geteuid", lambda: caller + 1)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(unix.UnixServer(service=None, stop=None).serve, listener)
        with SocketAddress(socket_path(str(tmp_path))) as address:
            stream = await anyio.connect_unix(address)
        async with stream:
            with anyio.fail_after(60), pytest.raises(anyio.EndOfStream):
                await stream.receive()
        tasks.cancel_scope.cancel()
    assert caplog.messages == [f"refused a connection from uid {caller}"]
