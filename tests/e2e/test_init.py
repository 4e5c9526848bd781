"""What `fuse init` leaves for the tasks after it."""

import socket

import yaml

from tests.support.tiny_model import cache_tiny_model
from tests.support.workspace import put

SMALLEST = "HuggingFaceTB/SmolLM2-360M-Instruct"


def test_a_trial_model_is_called_so_once(fuse):
    fuse.env["HF_HUB_OFFLINE"] = "1"
    fuse.configure(max_tokens=1)
    cache_tiny_model(fuse.home / ".cache/huggingface", SMALLEST)

    init = fuse.run("init", "--local", SMALLEST)
    task = fuse.run("hi", code=None)

    assert f"Loading {SMALLEST}" in task.stderr
    assert (init.stdout + task.stderr).count("only good for trying fuse out") == 1


def test_mirrors_are_read_from_any_toml_layout_and_an_upload_host_is_not(fuse):
    fuse.env["PATH"] = ""
    (fuse.home / ".config/uv").mkdir(parents=True)
    (fuse.home / ".cargo").mkdir()
    with socket.socket() as first, socket.socket() as second, socket.socket() as third:
        for closed in (first, second, third):
            closed.bind(("127.0.0.1", 0))
        extra, inline, upload = (f"127.0.0.1:{s.getsockname()[1]}" for s in (first, second, third))
        (fuse.home / ".config/uv/uv.toml").write_text(
            f'extra-index-url = [\n  "http://{extra}/simple",\n]\n'
            f'index = [{{ url = "http://{inline}/simple" }}]\n'
            f'publish-url = "http://{upload}/"\n'
        )
        (fuse.home / ".cargo/config.toml").write_text('registries.m.index = "https://rs.example/"')

        fuse.run("init", "--allow-registries")

    saved = yaml.safe_load((fuse.fuse_home / "config.yml").read_text())
    assert set(saved["sandbox"]["network"]["allow"]) == {extra, inline, "rs.example"}


def test_tokens_are_found_and_only_their_places_are_saved(fuse):
    gh = put(fuse.home / "bin/gh", '#!/bin/sh\n[ "$*" = "auth token" ] && echo dummy-of-gh\n')
    gh.chmod(0o755)
    put(fuse.home / ".npmrc", "//npm.example:8443/:_authToken=dummy-of-npm\n")
    put(fuse.workspace / ".npmrc", "//planted.example/:_authToken=dummy-planted\n")
    fuse.env |= {"PATH": str(gh.parent), "GITLAB_TOKEN": "dummy-of-gitlab"}
    config = fuse.fuse_home / "config.yml"

    offered = fuse.run("init", "--profile", "autonomous").stdout
    assert "gh's login" in offered
    assert "credentials" not in yaml.safe_load(config.read_text())
    taken = fuse.run("init", "--allow-tokens").stdout

    assert "dummy" not in offered + taken + config.read_text()
    assert yaml.safe_load(config.read_text())["credentials"] == {
        "github": {
            "hosts": ["api.github.com", "github.com", "uploads.github.com"],
            "env": "GH_TOKEN",
            "command": ["gh", "auth", "token"],
        },
        "gitlab": {"hosts": ["gitlab.com"], "env": "GITLAB_TOKEN"},
        "npm-example-8443": {
            "hosts": ["npm.example:8443"],
            "env": "TOKEN_NPM_EXAMPLE_8443",
            "stored_by": "npm",
        },
    }
    assert "no token to add" in fuse.run("init", "--allow-tokens").stdout
