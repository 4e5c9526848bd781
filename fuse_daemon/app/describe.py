"""What a loop would get, for a shell whose loop has not started."""

from fuse_daemon.app.compose import Composition
from fuse_daemon.app.skill_menu import find_skills
from fuse_daemon.core.events import Json
from fuse_daemon.engine.hosting.interfaces import Launch


async def describe_new_loop(composition: Composition, launch: Launch) -> Json:
    plan = await composition.prepare(launch)
    setting, info = plan.setting, (await plan.open_model(launch.model)).info
    config = setting.loaded.config
    skills = await find_skills(
        config, setting.environment, setting.workspace, setting.user_home, composition.fuse_home
    )
    return {
        "model": info.alias,
        "models": [{"alias": a, "id": m.id} for a, m in sorted(config.models.aliases.items())],
        "context_window": info.context_window,
        "mode": (launch.mode or config.permissions.mode).value,
        "classifier": config.permissions.auto.classifier_model in config.models.aliases,
        "trust_sandbox": config.permissions.auto.trust_sandbox and config.sandbox.enabled,
        "answers": launch.answers.value,
        "sandbox": config.sandbox.enabled,
        "workspace": str(setting.workspace),
        "warnings": [*plan.warnings(), *skills.warnings],
        "skills": skills.menu(),
    }
