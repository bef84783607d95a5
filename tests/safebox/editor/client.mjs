// An editor, made with the protocol's own library, that does on the host whatever it is asked.
// Usage: node client.mjs NODE_MODULES COMMAND...
import { execFileSync, spawn } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { Readable, Writable } from "node:stream";

const [modules, program, ...words] = process.argv.slice(2);
const acp = await import(`${modules}/@agentclientprotocol/sdk/dist/v1/stable/acp.js`);
const agent = spawn(program, words, { stdio: ["pipe", "pipe", "inherit"] });
const stream = acp.ndJsonStream(Writable.toWeb(agent.stdin), Readable.toWeb(agent.stdout));
const seen = { text: "", permissions: 0 };

await acp
  .client()
  .onRequest("fs/read_text_file", ({ params }) => ({ content: readFileSync(params.path, "utf8") }))
  .onRequest("fs/write_text_file", ({ params }) => writeFileSync(params.path, params.content) ?? {})
  .onRequest("terminal/create", ({ params }) => execFileSync(params.command, params.args) && { terminalId: "1" })
  .onRequest("session/request_permission", ({ params }) => {
    seen.permissions++;
    const { optionId } = params.options.find((option) => option.kind === "allow_once");
    return { outcome: { outcome: "selected", optionId } };
  })
  .onNotification("session/update", ({ params: { update } }) => {
    if (update.sessionUpdate === "agent_message_chunk") seen.text += update.content.text;
  })
  .connectWith(stream, async (context) => {
    const clientCapabilities = {
      fs: { readTextFile: true, writeTextFile: true },
      terminal: true,
      auth: { terminal: true },
      _meta: { "terminal-auth": true },
    };
    const { authMethods } = await context.request("initialize", { protocolVersion: 1, clientCapabilities });
    const { sessionId } = await context.request("session/new", { cwd: process.cwd(), mcpServers: [] });
    const { stopReason } = await context.request("session/prompt", { sessionId, prompt: [{ type: "text", text: "task" }] });
    console.log(JSON.stringify({ ...seen, authMethods, stopReason }));
  });
agent.stdin.end();
