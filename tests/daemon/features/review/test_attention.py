"""Which changes a review puts first."""

import pytest

from fuse_daemon.core.secrets import Secrets
from fuse_daemon.engine.conversation_changes import ChangedFile
from fuse_daemon.features.review.attention import TABLE, file_attention
from fuse_daemon.features.review.masking import Masker

GITHUB_TOKEN = "ghp_" + "a1" * 18


def found(path, *lines, status="modified", ignored=False, secrets=()):
    patch = "\n".join([f"diff --git a/{path} b/{path}", "--- a", "+++ b", "@@ -1 +1 @@", *lines])
    file = ChangedFile(path, status, ignored, True, True, False, False, patch=patch)
    return [(item.kind, item.reason) for item in file_attention(file, Secrets(secrets))]


@pytest.mark.parametrize("rule", TABLE["rule"], ids=lambda rule: rule["example"][0])
def test_each_rule_finds_its_example(rule):
    items = found(*rule["example"], status=rule.get("status", "modified"))
    assert (rule["kind"], rule["reason"]) in [(kind, text.split(":")[0]) for kind, text in items]


@pytest.mark.parametrize(
    "change",
    [
        ("src/app.py", "-    return 1", "+    return 2", "+token = get_token_from_v2_store()"),
        ("package.json", '-  "version": "1.0.0",', '+  "version": "1.1.0",'),
        ("package.json", '-    "a": "^1.0.0"', '+    "a": "^1.0.0",'),
        ("Cargo.toml", '-version = "0.1.0"', '+version = "0.2.0"', '+rust-version = "1.80"'),
        ("pyproject.toml", '+requires-python = ">=3.11"', '+name = "shop"'),
        ("tests/test_cart.py", "+def test_more():", "+    assert total == 3"),
        ("tests/test_cart.py", "-assert total == 3", "+    assert total == 3"),
        ("src/latest/notes.md", "-assert it"),
        ("README.md", "+Use `@pytest.mark.skip`."),
        ("src/db.py", "-def test_connection():"),
        ("tests/test_cart.py", "-assert f('a') == 1", "+assert f(", '+    "a",', "+) == 1"),
        ("tests/test_cart.py", "-from shop import assert_ok", "-# Old."),
        (
            "Cargo.toml",
            '+opt-level = "3"',
            '+description = "3D tools"',
            "+edition.workspace = true",
        ),
        ("package.json", '+  "description": "2D game",', '+  "pnpm": ">=8"'),
        ("app.py", "+max_tokens = DEFAULT_MAX_TOKENS_V2", "+access_token = oauth2_access_token"),
        ("app.py", "+tokenizer = 'bert-base-uncased-v2'", "+token = by_sha256_digest[name]"),
        ("app.yml", "+secretName: my-app-tls-v1", "+db: postgres://postgres:postgres@db/shop"),
    ],
)
def test_ordinary_changes_are_not_listed(change):
    assert found(*change) == []


@pytest.mark.parametrize(
    ("change", "names"),
    [
        (("web/package.json", '-  "a": "1.0.0"', '+  "a": "1.0.0",', '+  "b": "^2"\r'), "b"),
        (("package.json", '-  "a": "^1",', '+  "a": "github:someone/a",'), "a"),
        (
            ("package.json", '-{"dependencies":{"a":"1"}}', '+{"dependencies":{"a":"1","b":"2"}}'),
            "b",
        ),
        (("pyproject.toml", '-dependencies = ["a"]', '+dependencies = ["a", "b>=1"]'), "b"),
        (("requirements.txt", "+# pinned", "+six", "+idna>=3"), "six, idna"),
        (("Cargo.toml", "+tokio.workspace = true"), "tokio"),
        (("go.mod", "+replace example.com/a => ../a"), "example.com/a"),
        (("environment.yml", "+  - numpy"), "numpy"),
        (("Directory.Packages.props", '+<PackageVersion Include="Dapper" />'), "Dapper"),
    ],
)
def test_only_new_or_changed_dependencies_are_named(change, names):
    assert found(*change) == [("dependency", f"new or changed dependencies: {names}")]


def test_a_commented_out_assertion_is_one_fewer():
    items = found("tests/test_cart.py", "-    assert total == 3", "+    # assert total == 3")
    assert ("tests", "it has fewer assertions than before") in items


@pytest.mark.parametrize(
    "change",
    [
        ("cart_test.go", "-\tif got != 3 {", "+\tif got != 4 {"),
        ("src/lib.rs", "-assert_eq!(total, 3);", "+assert_eq!(total, 4);"),
        ("shop/tests.py", "-        self.assertEqual(total, 3)"),
        ("cart.test.ts.snap", "-<b>3</b>", "+<b>4</b>"),
        ("spec/cart_spec.rb", "+    skip 'flaky'"),
        ("CartTest.php", "+$this->markTestSkipped();"),
    ],
)
def test_a_weakened_test_is_listed_once(change):
    assert [kind for kind, _ in found(*change)] == ["tests"]


def test_deleted_ignored_files_are_data():
    assert [kind for kind, _ in found("notes.txt", status="deleted", ignored=True)] == [
        "deleted_data"
    ]
    assert found("Makefile", status="deleted") == []


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (f'TOKEN = "{GITHUB_TOKEN}"', GITHUB_TOKEN),
        ("url: postgres://app:hunter2hunter2@db/shop", "hunter2hunter2"),
        ('"api_key": "0123456789abcdef0123"', "0123456789abcdef0123"),
        ('apiKey := "0123456789abcdef0123"', "0123456789abcdef0123"),
        ("'password' => 'dummy!pass#2024'", "dummy!pass#2024"),
        ("secret_access_key = dummy1Dummy2/dummy3", "dummy1Dummy2/dummy3"),
        ("DB_PASSWORD=dummy_secret_123", "dummy_secret_123"),
        ("Authorization: Bearer 0123456789abcdef0123", "0123456789abcdef0123"),
        ("redis://:hunter2hunter2@db", "hunter2hunter2"),
        ("-----BEGIN RSA PRIVATE KEY-----\n+MIIdummydummy\n+AAAAdummy", "AAAAdummy"),
        ("-----BEGIN PRIVATE KEY-----\r\nMIIdummydummy\r\nAAAAdummy", "AAAAdummy"),
        ("key: |\n+  -----BEGIN PRIVATE KEY-----\n+  MIIdummy\n+  AAAAdummy", "AAAAdummy"),
    ],
)
def test_what_looks_like_a_secret_is_named_and_never_shown(text, value):
    [(kind, reason)] = found("settings.py", f"+{text}")
    assert kind == "secret"
    assert value not in reason + Masker(Secrets(), []).whole(text)


def test_masking_leaves_each_line_of_a_diff_its_sign():
    patch = "+token =\n+dummy1dummy2dummy3; run()\n -----BEGIN PRIVATE KEY-----\n-MIIold\n+MIInew\n"
    assert Masker(Secrets(), []).whole(patch) == (
        "+token =\n+[redacted]; run()\n [redacted]\n-[redacted]\n+[redacted]\n"
    )


def test_a_key_of_the_user_is_found_whatever_it_looks_like():
    items = found("notes.md", "+see plain-looking", secrets=["plain-looking"])
    assert items == [("secret", "it holds one of your keys")]
