import { Hono } from "hono";
import { z } from "zod";
import { InexactNumberError, parseExactJson } from "../../../sdk/client/exact-json.ts";
import { describeIssues } from "../../../shared/errors.ts";
import type { ToolEnv } from "./access.ts";
import { refusalText, secondsToWait } from "./mcp-server.ts";
import type { Toolbox } from "./toolbox.ts";

const PlainCall = z.object({ name: z.string(), arguments: z.record(z.string(), z.unknown()).default({}) });
const STATUS_OF: Record<string, 400 | 403 | 404 | 409 | undefined> = {
  unknown_tool: 404,
  invalid_arguments: 400,
  confirmation_required: 403,
  idempotency_conflict: 409,
};

/** The tools for curl. These calls pass the same ledger and gate as MCP's. */
export function plainRoutes(toolbox: Toolbox): Hono<ToolEnv> {
  return new Hono<ToolEnv>()
    .get("/list", (c) => c.json({ tools: toolbox.tools.filter(({ name }) => c.var.client.mayCall(name)) }))
    .post("/call", async (c) => {
      const invalid = (message: string) => c.json({ success: false, error: { code: "invalid_request", message } }, 400);
      const body = await c.req
        .text()
        .then(parseExactJson)
        .catch((error: unknown) => (error instanceof InexactNumberError ? error : undefined));
      if (body instanceof InexactNumberError) return invalid(body.message);
      const { data: call, error } = PlainCall.safeParse(body);
      if (error) return invalid(`Send JSON of the form {name, arguments}: ${describeIssues(error)}`);
      const reply = await toolbox.call(c.var.client, call.name, call.arguments);
      if (reply.status === "ok") return c.json({ success: true, result: reply.output });
      const refuse = (code: string) => ({ success: false, error: { code, message: refusalText(reply) } });
      if (reply.status === "approval")
        return c.json({ ...refuse("approval_pending"), approvalId: reply.approvalId }, 202);
      if (reply.status === "later") {
        return c.json(refuse(reply.code ?? "unavailable"), 503, { "Retry-After": String(secondsToWait(reply)) });
      }
      return c.json(refuse(reply.code), STATUS_OF[reply.code] ?? 200);
    });
}
