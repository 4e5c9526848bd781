"""Names what the gate denied to a running command, hook or job, such as a connection.

Such a denial has no call of its own to show it, and the program may well exit with 0.
"""

from fuse_client.daemon.wire import Json
from fuse_client.display.style import clip
from fuse_proto.text import one_line

# A browser may try a great many hosts. `fuse review` lists them all.
_MAX_IN_A_REQUEST = 20
_WIDTH = 200


class InnerDenials:
    def __init__(self) -> None:
        # By the agent's id and the call's: the tool of each open call.
        self._tools: dict[tuple[str, str], str] = {}
        self._told: set[str] = set()

    def line(self, event: Json) -> str:
        """Takes every event. Returns a line for a denial that is new in this request, else ""."""
        payload, node = event["payload"], event.get("node_id", "")
        match event["kind"]:
            case "user.input" if not event.get("depth"):
                self._told.clear()
            case "tool.call":
                self._tools[node, payload.get("id", "")] = payload["name"]
            case "tool.result":
                self._tools.pop((node, payload.get("id", "")), None)
            case "permission.decision" if payload["verdict"] == "deny":
                is_the_call = self._tools.get((node, payload["tool_call_id"])) == payload["tool"]
                if not is_the_call and payload["decided_by"] != "human":
                    return self._once(payload)
        return ""

    def _once(self, denial: Json) -> str:
        what = clip(one_line(f"{denial['tool']} {denial['command']}".strip()), _WIDTH)
        if what in self._told or len(self._told) > _MAX_IN_A_REQUEST:
            return ""
        self._told.add(what)
        if len(self._told) > _MAX_IN_A_REQUEST:
            return "More was denied. `fuse review` lists it all."
        why = denial["reason"].partition("\n")[0]
        return f"Denied {what}: {clip(one_line(why), _WIDTH)}"
