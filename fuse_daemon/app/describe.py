"""Describes the loop that a shell would start: its model, mode and skills."""

import os

from fuse_daemon.app.compose import LoopFactory
from fuse_daemon.app.skill_menu import find_skills
from fuse_daemon.core.events import Json
from fuse_daemon.engine.hosting.interfaces import LoopRequest
from fuse_daemon.services.trust.status import TrustStatus
from fuse_policy.flow import UNTRUSTED_WORKSPACE


async def describe_new_loop(factory: LoopFactory, loop_request: LoopRequest) -> Json:
    plan = await factory.prepare(loop_request)
    environment, info = plan.environment, (await plan.open_model(loop_request.model)).info
    config = environment.loaded.config
    skills = await find_skills(environment.loaded, environment.variables, environment.workspace)
    trust = environment.trust
    guarded = config.permissions.flow_guard
    return {
        "offer_trust": bool(trust and _is_worth_offering(trust)),
        "waits_for_trust": bool(trust and trust.waiting),
        "model": info.alias,
        "models": [{"alias": a, "id": m.id} for a, m in sorted(config.models.aliases.items())],
        "context_window": info.context_window,
        "mode": (loop_request.mode or config.permissions.mode).value,
        "classifier": config.permissions.auto.classifier_model in config.models.aliases,
        "trust_sandbox": config.permissions.auto.trust_sandbox and config.sandbox.enabled,
        "flow_guard": guarded,
        "marked_by": UNTRUSTED_WORKSPACE if guarded and not plan.is_trusted() else "",
        "answers": loop_request.answers.value,
        "sandbox": config.sandbox.enabled,
        "sandbox_level": config.sandbox.level,
        "workspace": str(environment.workspace),
        "warnings": [*plan.warnings(), *skills.warnings],
        "skills": skills.menu(),
    }


def _is_worth_offering(trust: TrustStatus) -> bool:
    return not trust.trusted and bool(trust.waiting or os.path.lexists(trust.found.root / ".git"))
