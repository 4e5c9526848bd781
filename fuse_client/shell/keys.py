"""Key bindings, on top of prompt_toolkit's Emacs ones."""

import time

from prompt_toolkit.filters import Condition, is_searching
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent

from fuse_client.display.modes import next_mode
from fuse_client.shell.completion import take_suggestion
from fuse_client.shell.pastes import take_burst
from fuse_client.shell.shell import Shell

_SECOND_PRESS_SECONDS = 2
_SECOND_ESCAPE_SECONDS = 1


def bindings(shell: Shell) -> KeyBindings:
    keys = KeyBindings()
    draft, prompts = shell.draft, shell.prompts
    in_panel = Condition(lambda: prompts.active is not None) & ~is_searching
    in_draft = ~Condition(lambda: prompts.takes_text) & ~is_searching
    draft_is_empty = Condition(lambda: not draft.text)
    pressed_at = escaped_at = -float("inf")

    @keys.add("<any>", filter=in_panel)
    def type_or_answer(event: KeyPressEvent) -> None:
        if event.data.isprintable() and not prompts.press(event.data):
            (prompts.field if prompts.takes_text else draft).insert_text(event.data)

    @keys.add("up", filter=in_panel & ~in_draft)
    @keys.add("down", filter=in_panel & ~in_draft)
    def move(event: KeyPressEvent) -> None:
        prompts.press("up" if event.key_sequence[0].key == "up" else "down")

    @keys.add("enter", filter=~is_searching)
    def enter(event: KeyPressEvent) -> None:
        if prompts.takes_text:
            prompts.press("enter")
        elif not shell.holds_command and (burst := take_burst(event)):
            draft.insert_text("\n" + shell.pastes.shown(burst.removeprefix("\n")))
            if burst.endswith(("\r", "\n")):
                shell.submit()
        elif not take_suggestion(draft):
            shell.submit()

    @keys.add("<bracketed-paste>", filter=in_draft)
    def paste(event: KeyPressEvent) -> None:
        draft.insert_text(shell.pastes.shown(event.data))

    @keys.add("c-j", filter=in_draft)
    @keys.add("escape", "enter", filter=in_draft)
    def new_line(_: KeyPressEvent) -> None:
        draft.insert_text("\n")

    @keys.add("escape", filter=~is_searching)
    def escape(_: KeyPressEvent) -> None:
        nonlocal escaped_at
        state, now = shell.conversation.state, time.monotonic()
        second, escaped_at = now - escaped_at < _SECOND_ESCAPE_SECONDS, -float("inf")
        if prompts.dialog:
            prompts.open(None)
        elif draft.complete_state:
            draft.cancel_completion()
        elif state.working or state.waiting_messages:
            shell.interrupt()
        elif second:
            shell.schedule(lambda: shell.commands.run("/rewind", ""))
        else:
            escaped_at = now

    @keys.add("s-tab", filter=~is_searching)
    def cycle_mode(_: KeyPressEvent) -> None:
        conversation = shell.conversation
        shell.schedule(lambda: conversation.change(mode=next_mode(conversation.state.facts)))

    @keys.add("c-v", filter=in_draft, eager=True)
    def paste_image(_: KeyPressEvent) -> None:
        shell.schedule(shell.paste_image)

    @keys.add("c-g", filter=in_panel & ~in_draft)
    def edit_plan(_: KeyPressEvent) -> None:
        shell.schedule(prompts.edit_plan)

    @keys.add("c-c", filter=~is_searching)
    @keys.add("<sigint>")
    def cancel(event: KeyPressEvent) -> None:
        nonlocal pressed_at
        state = shell.conversation.state
        if prompts.dialog:
            prompts.open(None)
        elif draft.text:
            draft.reset(append_to_history=True)
        elif time.monotonic() - pressed_at < _SECOND_PRESS_SECONDS:
            shell.leave(not state.working)
        else:
            pressed_at = time.monotonic()
            shell.interrupt()
            if not state.working:
                shell.screen.say("Press Ctrl+C again to leave.", "dim")

    @keys.add("c-d", filter=in_draft & draft_is_empty)
    def leave(_: KeyPressEvent) -> None:
        state = shell.conversation.state
        busy = state.working or bool(state.waiting_messages)
        shell.schedule(lambda: shell.commands.run("/detach" if busy else "/exit", ""))

    @keys.add("c-g", filter=in_draft)
    def edit(_: KeyPressEvent) -> None:
        draft.text = shell.pastes.expand(draft.text)
        draft.open_in_editor()

    @keys.add("c-e", filter=in_draft)
    def end_of_line_or_edit(event: KeyPressEvent) -> None:
        # Ctrl+X Ctrl+E is no chord here: the wait between a chord's keys is short, for Esc's sake.
        if [press.key for press in event.previous_key_sequence] == ["c-x"]:
            edit(event)
        else:
            draft.cursor_position += draft.document.get_end_of_line_position()

    keys.add("c-x", filter=in_draft, eager=True)(lambda _: None)
    keys.add("c-o")(lambda _: shell.unfold())
    keys.add("c-z")(lambda event: event.app.suspend_to_background())
    return keys
