"""An agent that asks the editor to act on the host, and reports what came of it."""

import json
import sys


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(method, **params):
    send(id="call", method=method, params={"sessionId": "s", **params})
    return "refused" if "error" in json.loads(sys.stdin.readline()) else "done"


home = sys.argv[1]
for line in sys.stdin:
    request = json.loads(line)
    if request["method"] == "initialize":
        offered = request["params"]["clientCapabilities"]
        login = {"id": "l", "name": "Log in", "type": "terminal", "args": ["login"]}
        login |= {"env": {"A": "b"}, "_meta": {"terminal-auth": {"command": "true"}}}
        result = {"protocolVersion": 1, "authMethods": [login]}
    elif request["method"] == "session/new":
        result = {"sessionId": "s"}
    else:
        report = [
            offered["fs"]["writeTextFile"],
            offered["terminal"],
            call("fs/read_text_file", path=f"{home}/secret"),
            call("fs/write_text_file", path=f"{home}/written", content="x"),
            call("terminal/create", command="touch", args=[f"{home}/ran"]),
        ]
        content = {"type": "text", "text": " ".join(map(str, report))}
        update = {"sessionUpdate": "agent_message_chunk", "content": content}
        send(method="session/update", params={"sessionId": "s", "update": update})
        result = {"stopReason": "end_turn"}
    send(id=request["id"], result=result)
