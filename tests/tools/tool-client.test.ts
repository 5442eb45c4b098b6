import { expect, it, onTestFinished } from "vitest";
import { REPLY_META } from "../../shared/tools/index.ts";
import { createToolClient } from "../../workers/agent/tools/tool-client.ts";
import { sendJson, startLocalServer } from "../analyst/local-server.ts";

it("gives up its lease when a service is silent, and takes no failure from a repeat that the first may outlive", async () => {
  const service = await startLocalServer();
  const client = createToolClient(service.url, undefined);
  onTestFinished(() => client.close().finally(() => service.stop()));
  let calls = 0;
  service.handle(({ body }, response) => {
    const { id, method, params } = JSON.parse(body);
    const reply = (result) => sendJson(response, { jsonrpc: "2.0", id, result });
    if (method === "initialize") reply({ ...params, serverInfo: params.clientInfo });
    else if (method !== "tools/call") response.writeHead(202).end();
    else if (++calls > 1) reply({ _meta: { [REPLY_META]: { status: "error", code: "timeout", message: "Too slow" } } });
  });

  const request = { name: "note", arguments: {}, meta: {}, timeoutMs: 200, signal: new AbortController().signal };
  await expect(client.call(request)).rejects.toMatchObject({ code: "tool_service_unavailable" });
});
