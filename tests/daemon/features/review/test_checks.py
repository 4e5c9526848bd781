"""Which commands count as tests or builds, and what an exit code proves of them."""

import pytest

from fuse_daemon.features.review.checks import checks_in


@pytest.mark.parametrize(
    "command",
    [
        *("pytest -q tests", ".venv/bin/python -m pytest", "uv run --frozen pytest -x"),
        *("timeout 60 go test ./...", "npm test", "pnpm -C web run build", "npx vitest run"),
        *("cargo +nightly test", "make -j4", "./gradlew :app:test", "mvn -q verify"),
        *("python3 -m unittest", "sh run_tests.sh", "./scripts/test.sh", "python test_app.py"),
        *("uv run --with six pytest", "python3 -B -m pytest", "npm run test-unit", "yarn jest"),
        *("./gradlew testDebugUnitTest", "php artisan test", "cargo -q test", "node test.js"),
    ],
)
def test_checks_are_found(command):
    assert list(checks_in(f"cd app && CI=1 {command} 2>&1", 0)) == [(command, "passed")]


@pytest.mark.parametrize(
    "line",
    [
        *("echo pytest", "make clean", "npm install test", "cat Makefile", "test -f x", "makes"),
        *("pytest --version", "pytest --collect-only -q", "make deploy", "npm" + " -a" * 60),
        "git commit -m \"$(cat <<'EOF'\nmake it work\npytest passes\nEOF\n)\"",
    ],
)
def test_other_commands_are_not(line):
    assert list(checks_in(line, 0)) == []


@pytest.mark.parametrize(
    ("line", "code", "result"),
    [
        ("pytest", 1, "failed"),
        ("pytest", None, "unfinished"),
        ("ls; (cd a && pytest); # done", 1, "failed"),
        ("pytest 2>&1 | tail -5", 0, "unknown"),
        ("cd a && pytest 2>&1 | tail -5", 0, "unknown"),
        ("set -o pipefail; pytest | tail -5", 0, "passed"),
        ("pytest || true", 0, "unknown"),
        ("true || pytest", 0, "unknown"),
        ("pytest; echo done", 0, "unknown"),
        ("pytest &", 0, "unknown"),
        ("! pytest", 0, "unknown"),
        ("echo $(pytest)", 0, "unknown"),
        ("pytest && git commit -m x", 0, "passed"),
        ("pytest && git commit -m x", 1, "unknown"),
    ],
)
def test_a_pass_is_claimed_only_where_the_exit_code_proves_it(line, code, result):
    assert list(checks_in(line, code)) == [("pytest", result)]
