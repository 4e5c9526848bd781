"""The daemon holds a sandbox's connections, so it must not take in more than it passes on."""

import socket

import anyio

from fuse_sandbox.egress.port_forwarder import _accept

FLOOD = 64 << 20


def test_a_sender_waits_while_nobody_reads_its_connection():
    async def flood():
        bound, accepted, sent = socket.create_server(("127.0.0.1", 0)), anyio.Event(), 0

        async def hold(client):
            accepted.set()
            await anyio.sleep_forever()

        address = bound.getsockname()
        listener = await anyio.abc.SocketListener.from_socket(bound.detach())
        async with anyio.create_task_group() as tasks, await anyio.connect_tcp(*address) as sender:
            tasks.start_soon(_accept, listener, hold)
            await accepted.wait()
            while sent < FLOOD:
                with anyio.move_on_after(0.3) as waiting:
                    await sender.send(bytes(1 << 20))
                if waiting.cancelled_caught:
                    break
                sent += 1 << 20
            tasks.cancel_scope.cancel()
        return sent

    assert anyio.run(flood) < FLOOD
