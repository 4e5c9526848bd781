"""What the decoder's process can reach. A program that reports on itself takes its place."""

import json
import os
import sys

import pytest

from fuse_daemon.services.media import decoder

REPORT = """
import json, os, sys
seen = [os.path.exists(sys.argv[1]), "DUMMY_KEY" in os.environ, os.readlink("/proc/self/ns/net")]
print(json.dumps({"text": json.dumps(seen)}))
"""


@pytest.mark.anyio
async def test_the_decoder_sees_no_file_key_or_network(tmp_path, monkeypatch):
    (file := tmp_path / "notes").touch()
    monkeypatch.setenv("DUMMY_KEY", "dummy-0123456789")
    monkeypatch.setattr(decoder, "_WORKER", (sys.executable, "-IS", "-c", REPORT, str(file)))
    sees_file, sees_key, network = json.loads((await decoder.decode("a", b"", sandboxed=True)).text)
    assert (sees_file, sees_key) == (False, False)
    assert network != os.readlink("/proc/self/ns/net")
