"""What the shell's status line, menus and session list show."""

from pathlib import Path

from msgspec.structs import replace

from fuse_daemon.compose import Composition
from fuse_daemon.events import Json, rfc3339
from fuse_daemon.runtime.blueprint import Launch
from fuse_daemon.runtime.hosted import INPUT
from fuse_daemon.runtime.loops import Loops, shown_status
from fuse_daemon.skills.menu import find_skills
from fuse_daemon.store.base import LoopRecord
from fuse_policy.types import Mode


def summary(record: LoopRecord) -> Json:
    return {
        "loop_id": record.id,
        "title": record.title,
        "status": shown_status(record),
        "workspace": record.workspace,
        "model": record.model,
        "interactive": record.interactive,
        "created": rfc3339(record.created),
        "updated": rfc3339(record.updated),
        "last_seq": record.last_seq,
    }


async def describe_setting(composition: Composition, launch: Launch) -> Json:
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


async def describe_loop(
    composition: Composition, loops: Loops, record: LoopRecord, launch: Launch
) -> Json:
    hosted = loops.host.loops.get(record.id)
    mode = record.options.get("mode") if record.live else None
    its_own = replace(
        launch,
        directory=Path(record.workspace),
        model=record.model,
        mode=Mode(mode) if mode else None,
    )
    described = await describe_setting(composition, its_own)
    if hosted and hosted.serving:
        # What holds in the loop, whatever the config has said since.
        gate = hosted.assembly.gate
        described["mode"] = mode or gate.settings.mode.value
        described["answers"] = gate.answers.value
        described["sandbox"] = gate.recorder.place.sandboxed
    mails = await loops.host.store.mail(record.id)
    state = await loops.state(record)
    return described | {
        "status": shown_status(record),
        "last_seq": state.last_seq,
        "context_tokens": state.context_tokens,
        "total_tokens": state.total_tokens,
        "cost_usd": state.total_cost_usd,
        "queue": [mail.body["input"] for mail in mails if mail.kind == INPUT],
        "grants": sorted(state.grants),
        "asks": [ask.to_json() for ask in state.asks.values()],
        "agents": [
            {"node_id": child, "parent_id": start.node_id, "label": start.payload["label"]}
            for child, start in state.agents.items()
        ],
    }
