"""Puts the shell together and runs it."""

import asyncio
import importlib
import signal

from prompt_toolkit.application import Application

from fuse_client.daemon.attachments import images_of
from fuse_client.daemon.connection import dial_or_start
from fuse_client.daemon.loops import call_with_model, chosen_loop, loop_settings
from fuse_client.daemon.wire import Json
from fuse_client.display.style import short_path
from fuse_client.errors import ClientError
from fuse_client.options import Options
from fuse_client.shell import trust
from fuse_client.shell.commands import Action
from fuse_client.shell.conversation import Conversation
from fuse_client.shell.keys import bindings
from fuse_client.shell.layout import LiveArea
from fuse_client.shell.scrollback import Scrollback
from fuse_client.shell.shell import Shell
from fuse_proto import __version__

_FRAME_SECONDS = 1 / 40
_PRELOAD_AFTER_SECONDS = 0.5  # rich loads while the user types, not while the prompt comes up
_ESCAPE_SECONDS = 0.03  # how long Esc may still turn out to start an arrow key or an Alt chord


def run(options: Options) -> int:
    daemon = dial_or_start()
    settings = loop_settings(options, "approve-all-terminal" if options.approve_all else "wait")
    if loop_id := chosen_loop(daemon, options):
        if settings != {"answers": "wait"}:
            daemon.call("loop.resume", loop_id=loop_id, interactive=True, **settings)
        facts = daemon.call("loop.describe", loop_id=loop_id)
    else:
        chosen = {name: settings[name] for name in ("model", "mode") if name in settings}
        facts = call_with_model(daemon, "loop.describe", **chosen)
    first_run = not loop_id and trust.is_first_run(daemon, facts)
    if first_run and facts["waits_for_trust"]:
        trust.ask_for_trust(facts["workspace"])
        facts, first_run = daemon.call("loop.describe", **chosen), False
    screen = Scrollback()
    conversation = Conversation(daemon.link, settings, facts, screen, verbose=options.verbose)
    _greet(screen, facts)
    conversation.transcript.warn(facts.get("warnings"))
    if first_run:
        screen.say(trust.OFFER, "dim")
    try:
        asyncio.run(_interact(Shell(conversation, screen), loop_id, images_of(options)))
    except EOFError:  # the terminal was closed; the loop goes on
        return 0
    if (state := conversation.state).loop_id:
        attach = f"The work goes on. To follow it: fuse attach {state.loop_id}"
        screen.say(attach if state.working else f"To go on: fuse --resume {state.loop_id}", "dim")
    screen.flush()
    if options.worktree:
        from fuse_client.daemon.worktree import leave

        leave(options.worktree, state.loop_id)
    return 0


def _greet(screen: Scrollback, facts: Json) -> None:
    about = screen.paint(f"{__version__} in {short_path(facts['workspace'])}", "dim")
    screen.add([f"{screen.paint('fuse', 'bold')} {about}"])


async def _interact(shell: Shell, loop_id: str, images: list[Json]) -> None:
    area = LiveArea(shell)
    app: Application[None] = Application(
        area.layout,
        key_bindings=bindings(shell),
        output=shell.screen.output,
        erase_when_done=True,
        min_redraw_interval=_FRAME_SECONDS,
        before_render=lambda _: area.update(),
    )
    app.ttimeoutlen = app.timeoutlen = _ESCAPE_SECONDS
    app.key_processor.after_key_press += lambda _: area.focus()  # keys can outrun the frames
    shell.screen.serve(app)
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, app.exit)  # restores the terminal
    if loop_id:
        shell.schedule(lambda: shell.conversation.open(loop_id))

    async def guard(job: Action) -> None:
        try:
            await job()
        except Exception as cause:
            advice = "The conversation is safe: `fuse --continue` takes it up."
            if not app.is_done:
                app.exit(exception=ClientError(f"the shell failed: {cause!r}. {advice}"))

    def start() -> None:
        for image in images:
            shell.draft.insert_text(shell.pastes.add_image(image))
        for job in (shell.conversation.stay_connected, shell.work, shell.animate, _preload):
            app.create_background_task(guard(job))  # the app cancels them as it exits

    await app.run_async(pre_run=start)


async def _preload() -> None:
    await asyncio.sleep(_PRELOAD_AFTER_SECONDS)
    await asyncio.to_thread(importlib.import_module, "fuse_client.shell.markdown")
