import { A2A_VERSION_HEADER, AGENT_CARD_PATH } from "@a2a-js/sdk";
import type { Context, Handler, Hono } from "hono";
import { etag } from "hono/etag";
import { allow } from "../access/allow.ts";
import { publicUrlOf, type Env } from "../http/request.ts";
import type { Services } from "../services.ts";
import { findAgent } from "../tasks/find.ts";
import { publicCard } from "./card.ts";
import { createA2aHandler } from "./handler.ts";
import { jsonRpcBinding } from "./json-rpc.ts";
import { requestedVersion } from "./over-http.ts";
import { restBinding } from "./rest.ts";

export function addA2aRoutes(app: Hono<Env>, services: Services): void {
  const handler = createA2aHandler(services);
  const rest = restBinding(services, handler);
  const card: Handler<Env> = (c) => cardReply(c, services);
  app.on("GET", [`/${AGENT_CARD_PATH}`, `/a2a/:agent/${AGENT_CARD_PATH}`], allow("anyone"), etag(), card);
  app.on("POST", ["/a2a/:agent", "/a2a/:agent/"], allow("tasks", "user"), jsonRpcBinding(services, handler));
  app.route("/a2a/:agent", rest);
  // A2A's `tenant` only routes, and the path has already done that.
  app.route("/a2a/:agent/:tenant", rest);
}

/** The card of the agent in the path, or of the default agent. */
export async function cardReply(c: Context<Env>, services: Services): Promise<Response> {
  const agent = await findAgent(services, c.req.param("agent"));
  const card = publicCard(services, publicUrlOf(c, services.settings), agent, requestedVersion(c));
  return c.json(card, 200, { "Cache-Control": "max-age=60", Vary: A2A_VERSION_HEADER });
}
