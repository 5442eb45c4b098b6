import {
  createMcpHandler,
  isJSONRPCRequest,
  isLegacyRequest,
  parseJSONRPCMessage,
  WebStandardStreamableHTTPServerTransport,
} from "@modelcontextprotocol/server";
import { Hono, type Context } from "hono";
import { cors } from "hono/cors";
import type { ContentfulStatusCode } from "hono/utils/http-status";
import { InexactNumberError, parseExactJson } from "../../../sdk/client/exact-json.ts";
import type { Failure } from "../../../sdk/client/schemas.ts";
import type { FleetConfig } from "../../../shared/agents/index.ts";
import { limitBody, listen, loopbackGuard } from "../../../shared/http/index.ts";
import type { Log } from "../../../shared/log.ts";
import type { Telemetry } from "../../../shared/observability/index.ts";
import type { Settings } from "../../../shared/settings/index.ts";
import { SILENCE_HEADER, type LocalExchange } from "../../../shared/tools/index.ts";
import { admitClients, WORKER, type ToolEnv } from "./access.ts";
import { refuseInexact } from "./exact-requests.ts";
import { MAX_REQUEST_BYTES, mcpServerFactory } from "./mcp-server.ts";
import { withPings } from "./pings.ts";
import { plainRoutes } from "./plain-routes.ts";
import { openToolbox, type Toolbox, type ToolClient } from "./toolbox.ts";
import { openWorkerSession, type WorkerSession } from "./worker-session.ts";

/** For the replies of calls that were aborted at the end of the drain. */
const REPLY_GRACE_MS = 1_000;

export interface ToolService {
  url: string;
  /** For a worker in this process: the same MCP messages as over HTTP, with no socket between. */
  exchange: LocalExchange;
  stop(): Promise<void>;
}

export async function startToolService(
  settings: Settings,
  config: FleetConfig,
  log: Log,
  telemetry?: Telemetry,
): Promise<ToolService> {
  const toolbox = await openToolbox(settings, config, log, telemetry);
  const workers = await openWorkerSession(mcpServerFactory(toolbox)(WORKER));
  const keepPagesAway = loopbackGuard({ publicUrl: settings.toolsUrl, origins: settings.corsOrigins });
  const app = new Hono<ToolEnv>()
    .get("/health", (c) => c.json({ status: "ok" }))
    .route("/metrics", telemetry?.metricsRoute ?? new Hono())
    .get("/ready", async (c) =>
      (await toolbox.ready()) ? c.json({ status: "ok" }) : c.json({ status: "unavailable" }, 503),
    )
    .use(settings.auth === "none" ? keepPagesAway : (_c, next) => next())
    .use(cors({ origin: settings.corsOrigins, allowMethods: ["GET", "POST"], exposeHeaders: ["Retry-After"] }))
    .use(admitClients(settings, config, toolbox, log, refuse))
    .use(limitBody(MAX_REQUEST_BYTES, tooLarge))
    .route("/mcp", mcpRoute(toolbox, workers, log))
    .route("/tools", plainRoutes(toolbox));

  const address = { host: settings.host, port: settings.toolsPort, setting: "TASKFLEET_TOOLS_PORT" };
  const listener = await listen(app.fetch, address).catch(async (error: unknown) => {
    await toolbox.close(0);
    throw error;
  });
  return {
    url: `${listener.url}/mcp`,
    async exchange(body) {
      if (Buffer.byteLength(body) > MAX_REQUEST_BYTES) return { status: 413, body: "" };
      const reply = await workers(parseJSONRPCMessage(JSON.parse(body)));
      return reply ? { status: 200, body: JSON.stringify(reply) } : { status: 202, body: "" };
    },
    async stop() {
      await Promise.all([listener.close(settings.drainMs + REPLY_GRACE_MS), toolbox.close(settings.drainMs)]);
    },
  };
}

/** Both revisions, stateless. The SDK's own fallback for the older one would answer in SSE, not plain JSON. */
function mcpRoute(toolbox: Toolbox, workers: WorkerSession, log: Log): Hono<ToolEnv> {
  const createServer = mcpServerFactory(toolbox);
  const clients = new WeakMap<object, ToolClient>();
  const serverFor = (request: object = {}) => {
    const client = clients.get(request);
    if (!client) throw new Error("The MCP handler asked for the server of a request that was never let in");
    return createServer(client);
  };
  const current = createMcpHandler(({ requestInfo }) => serverFor(requestInfo), {
    legacy: "reject",
    responseMode: "json",
    logger: { warn: (message) => log.debug(message) },
  });

  async function replyTo(request: Request, parsedBody: unknown): Promise<Response> {
    if (!(await isLegacyRequest(request, parsedBody))) return current.fetch(request, { parsedBody });
    const transport = new WebStandardStreamableHTTPServerTransport({ enableJsonResponse: true });
    await serverFor(request).connect(transport);
    return transport.handleRequest(request, { parsedBody });
  }

  return new Hono<ToolEnv>()
    .post("/", async (c) => {
      const text = await c.req.text().catch(() => "");
      let parsedBody: unknown;
      try {
        parsedBody = parseExactJson(text);
      } catch (error) {
        if (!(error instanceof InexactNumberError))
          return c.json(rpcError(-32700, "The request body is not valid JSON"), 400);
        const answer = refuseInexact(text, error);
        return c.json(answer, answer.id === undefined ? 400 : 200);
      }
      const silenceMs = Number(c.req.header(SILENCE_HEADER));
      if (
        c.var.client.isWorker &&
        silenceMs > 0 &&
        isJSONRPCRequest(parsedBody) &&
        parsedBody.method === "tools/call"
      ) {
        return withPings(
          workers(parsedBody).then((reply) => c.json(reply)),
          silenceMs,
        );
      }
      clients.set(c.req.raw, c.var.client);
      return replyTo(c.req.raw, parsedBody);
    })
    .all("/", (c) => c.json(rpcError(-32000, "This server is stateless: use POST"), 405, { Allow: "POST" }));
}

function tooLarge(c: Context): Response {
  return refuse(c, 413, { code: "too_large", message: `A request may have at most ${MAX_REQUEST_BYTES} bytes` });
}

function refuse(c: Context, status: ContentfulStatusCode, error: Failure, headers?: Record<string, string>): Response {
  const body = c.req.path.startsWith("/mcp") ? rpcError(-32600, error.message) : { success: false, error };
  return c.json(body, status, headers);
}

function rpcError(code: number, message: string): object {
  return { jsonrpc: "2.0", id: null, error: { code, message } };
}
