"""An ask as a permission request, and the editor's outcome as an answer. It does no I/O."""

from fuse_client.acp.content import diff_hunks, verbatim
from fuse_client.daemon.wire import Json
from fuse_client.display import asks
from fuse_client.display.style import Paint
from fuse_proto.text import one_line

_KINDS = {"once": "allow_once", "no": "reject_once"}
_REFUSAL = {"optionId": "no", "name": "Do not answer", "kind": "reject_once"}


def permission_request(ask: Json, call_id: str, directory: str) -> Json:
    """The editor shows the same lines and choices as the shell."""
    if "question" in ask:
        content = [verbatim(ask["question"])]
        options = [
            {"optionId": str(number), "name": _label(option), "kind": "allow_once"}
            for number, option in enumerate(ask["options"])
        ]
        options.append(_REFUSAL)
    else:
        hunks = [hunk for hunk, _ in diff_hunks(ask.get("diff", ""), directory)]
        content = [verbatim("\n".join(asks.approval_lines(ask, Paint(False)))), *hunks]
        options = [
            {"optionId": name, "name": text.capitalize(), "kind": _KINDS.get(name, "allow_always")}
            for name, text in asks.answer_labels(ask).items()
        ]
    call = {"toolCallId": call_id, "title": title(ask), "content": content}
    return {"toolCall": call, "options": options}


def title(ask: Json) -> str:
    subject = ask.get("command") or " ".join(ask.get("question", "").split())
    return f"{asks.title(ask)} {one_line(subject)[:200]}"


def answer_for(ask: Json, reply: object) -> Json:
    """The parameters of `loop.answer`. Anything but the choice of an offered option is a no."""
    outcome = reply.get("outcome") if isinstance(reply, dict) else None
    selected = isinstance(outcome, dict) and outcome.get("outcome") == "selected"
    choice = str(outcome.get("optionId")) if isinstance(outcome, dict) and selected else "no"
    if "question" in ask:
        labels = {str(number): [option["label"]] for number, option in enumerate(ask["options"])}
        return {"choices": labels.get(choice, [])}
    return {"answer": choice if choice in asks.answer_labels(ask) else "no"}


def _label(option: Json) -> str:
    return one_line(": ".join(filter(None, (option["label"], option["description"]))))
