import os
from types import SimpleNamespace

import pytest

from fuse_client.shell.commands import BUILT_IN
from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.principal import LOCAL_USER, Principal
from fuse_daemon.core.secrets import Secrets
from fuse_daemon.engine.agent.roster import AgentRoster
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.tool import CallContext
from fuse_daemon.features.skills.catalog import SHELL_COMMANDS
from fuse_daemon.features.skills.extension import LISTING_BUDGET, Skills

pytestmark = pytest.mark.anyio


def write_skill(directory, body="Do it.", description="When asked.", more=""):
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "SKILL.md").write_text(f"---\ndescription: {description}\n{more}\n---\n{body}\n")
    return directory


@pytest.fixture
def own(tmp_path):
    return tmp_path / "home/.fuse/skills"


@pytest.fixture
def notices():
    return []


@pytest.fixture
def skills(tmp_path, notices):
    async def emit(draft):
        notices.append(draft.payload["text"])

    def build(principal=LOCAL_USER, **config):
        context = LoopContext(
            loop_id="loop",
            principal=principal,
            config=Config.model_validate(config),
            environment={},
            workspace=tmp_path / "work",
            user_home=tmp_path / "home",
            fuse_home=tmp_path / "home/.fuse",
            scratch=tmp_path / "scratch",
            secrets=Secrets(),
            review=None,
            emit=emit,
            tasks=None,
        )
        shared = []
        workspace = SimpleNamespace(root=context.workspace, share_read_only=shared.extend)
        skills = Skills(context, workspace, AgentRoster())
        skills.read_roots = tuple(shared)
        return skills

    return build


async def load(part, name):
    (tool,) = part.tools()
    return await tool.run({"name": name}, CallContext("call"))


async def test_the_first_of_a_name_wins_in_the_documented_order(skills, tmp_path):
    order = ["home/.fuse/skills", "extra", "home/.claude/skills", "home/.grok/skills"]
    order.append("home/.agents/skills")
    for place in order:
        write_skill(tmp_path / place / "research", body=place)
    for place in order:
        part = skills(skill_paths=[str(tmp_path / "extra")])
        assert (await load(part, "research")).text == place
        (tmp_path / place / "research/SKILL.md").unlink()
    embedded = (await load(skills(research={"max_queries": 37}), "research")).text
    assert "spawn_agent" in embedded
    assert "37" in embedded


async def test_a_remote_principal_gets_no_personal_skill(skills, own, tmp_path):
    for root in (own, tmp_path / "home/.claude/skills", tmp_path / "extra"):
        (write_skill(root / root.parent.name.strip(".")) / "run.sh").touch()
    part = skills(Principal("acme", "ci", remote=True), skill_paths=[str(tmp_path / "extra")])
    assert (list(part.catalog.by_name), part.read_roots) == (["research"], ())


async def test_a_slash_call_sends_the_body_and_the_arguments(skills, own):
    write_skill(own / "notes", more="slash_command: /rn")
    part = skills()
    assert await part.expand_input("/rn  v2\nand v3") == "Do it.\n\nARGUMENTS: v2\nand v3"
    assert await part.expand_input("/RN") == "Do it."
    for text in ("/notes", "/rn/file is broken", "run /rn", "/", ""):
        assert await part.expand_input(text) == text


async def test_a_skill_takes_no_command_that_is_in_use(skills, own, notices):
    write_skill(own / "mode")
    write_skill(own / "a", body="First.", more="slash_command: x")
    write_skill(own / "b", more="slash_command: x")
    part = skills()
    assert [entry["command"] for entry in part.catalog.menu()] == ["/research", "/x"]
    assert await part.expand_input("/x") == "First."
    assert "- mode: When asked." in await part.instructions()
    assert [("/x is" in text, "/mode is" in text) for text in notices] == [(1, 0), (0, 1)]


async def test_a_skill_for_the_user_alone_is_kept_from_the_model(skills, own):
    write_skill(own / "deploy", more="disable-model-invocation: true")
    part = skills()
    assert "deploy" not in await part.instructions()
    assert (await load(part, "deploy")).is_error
    assert (await load(part, "other")).text == "No skill `other`. There are: research."
    assert await part.expand_input("/deploy") == "Do it."


async def test_with_nothing_to_load_the_model_hears_of_no_skills(skills, own):
    assert await skills(permissions={"disabled": ["skill"]}).instructions() == ""
    write_skill(own / "research", more="disable-model-invocation: true")
    assert (skills().tools(), await skills().instructions()) == ((), "")


async def test_each_broken_skill_is_named_and_the_rest_load(skills, own, notices, tmp_path):
    write_skill(own / "good")
    write_skill(own / "blank\x1b[2J", description="")
    (own / "not-a-skill").mkdir()
    (own / "README.md").touch()
    (own / "dangling").symlink_to("nowhere")
    (own / "pipe").mkdir()
    os.mkfifo(own / "pipe/SKILL.md")
    assert "- good: " in await skills(skill_paths=[str(tmp_path / "missing")]).instructions()
    names = ["blank\\x1b[2J/SKILL.md", "dangling/SKILL.md", "pipe/SKILL.md", "missing"]
    assert all(name in text for name, text in zip(names, notices, strict=True))


async def test_a_slash_call_reads_the_skill_as_it_is_now(skills, own):
    part = skills()
    for body in ("One.", "Another."):
        write_skill(own / "a", body=body)
        assert await part.expand_input("/a") == (await load(part, "a")).text == body


def test_every_command_of_the_shell_is_reserved():
    assert BUILT_IN.keys() == SHELL_COMMANDS


@pytest.mark.parametrize("count", [20, 300])
async def test_many_skills_are_all_named_within_the_budget(skills, own, count):
    write_skill(own / "a", description="Short and whole.")
    for n in range(count):
        write_skill(own / f"s{n}", description="x" * 1000)
    listing = (await skills().instructions()).splitlines()[1:]
    assert (len(listing), listing[0]) == (count + 2, "- a: Short and whole.")
    assert sum(len(line.partition(": ")[2]) for line in listing) <= LISTING_BUDGET


async def test_only_safe_skill_directories_are_mounted(skills, own, tmp_path):
    write_skill(own / "bare")
    for name, target in {"linked": "elsewhere", "swappable": "work/skill", "wide": "home"}.items():
        (write_skill(tmp_path / target, more=f"name: {name}") / "run.sh").touch()
        (own / name).symlink_to(tmp_path / target)
    part = skills()
    assert part.read_roots == (tmp_path / "elsewhere",)
    assert f"are in {tmp_path / 'elsewhere'}\n\nDo it." in (await load(part, "linked")).text


@pytest.mark.parametrize("name", ["SKILL.md.txt", "SKILLS.md", "skill.markdown"])
def test_a_misnamed_skill_file_is_noticed(skills, own, name):
    (write_skill(own / "notes") / "SKILL.md").rename(own / "notes" / name)
    (warning,) = skills().catalog.warnings
    assert f"rename {name} to SKILL.md" in warning


def test_a_skill_saved_without_a_directory_is_noticed_but_a_readme_is_not(skills, own):
    (write_skill(own) / "SKILL.md").rename(own / "notes.md")
    (own / "README.md").write_text("# My skills")
    (warning,) = skills().catalog.warnings
    assert f"Move it to {own}/notes/SKILL.md" in warning
