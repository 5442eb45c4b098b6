import { randomUUID } from "node:crypto";
import { AIMessage } from "@langchain/core/messages";
import { END, MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import pg from "pg";
import { startGateway } from "../../apps/gateway/gateway.ts";
import { createClient, type Scope } from "../../sdk/client/index.ts";
import { defineAgent, defineTool, type Agent, type AgentContext } from "../../sdk/index.ts";
import { createKey, revokeKey } from "../../shared/keys/index.ts";
import { createLog } from "../../shared/log.ts";
import { readSettings, type Settings } from "../../shared/settings/index.ts";
import { startTestFleet } from "../support/fleet.ts";
import { startIssuer, type Claims } from "../support/issuer.ts";
import { guardedNote, note } from "../support/notes.ts";
import { startReceiver } from "../support/receiver.ts";

// The role is named as the fleet's schema is, so a table with no schema would be made there.
const migrations = { notes: "create table public.notes (id serial primary key, task_id uuid, text text not null)" };

const refund = defineTool({ ...note, name: "refund", approval: { by: { role: "finance" } } });
const book = defineTool({ ...note, name: "book", approval: { by: "caller" } });

/** Does what its text begins with. */
async function act(ctx: AgentContext): Promise<string> {
  const { text } = ctx;
  if (text.startsWith("ask")) return (await ctx.ask(`Sure about ${text}?`)).text;
  if (text.startsWith("approve")) return `Saved ${(await ctx.call(guardedNote, { text })).id}`;
  if (text.startsWith("refund")) return `Saved ${(await ctx.call(refund, { text })).id}`;
  if (text.startsWith("confirm")) return `Saved ${(await ctx.call(book, { text })).id}`;
  if (text.startsWith("hang")) await new Promise((resolve) => ctx.signal.addEventListener("abort", resolve));
  if (text.startsWith("work")) {
    ctx.think(`private thought on ${text}`);
    await ctx.step("choice", () => text);
    await ctx.call(note, { text: `private note on ${text}` });
    await ctx.delegate("graph", `private request on ${text}`);
    ctx.artifact({ name: "report", text });
  }
  ctx.write(`Done: ${text}`);
  return `Done: ${text}`;
}

const graph = defineAgent({
  name: "graph",
  description: "Repeats itself",
  graph: () =>
    new StateGraph(MessagesAnnotation)
      .addNode("repeat", ({ messages }) => ({ messages: [new AIMessage(`Again: ${messages.at(-1)?.text}`)] }))
      .addEdge(START, "repeat")
      .addEdge("repeat", END)
      .compile(),
});

const running = [
  // The shortcuts are mounted on these names.
  ...["router", "city", "analyst"].map((name) =>
    defineAgent({
      name,
      description: "Acts",
      forUsers: true,
      tools: [note, guardedNote, refund, book],
      delegates: ["graph"],
      run: act,
    }),
  ),
  graph,
];
/** No worker runs it, so its tasks stay queued. */
const idle = defineAgent({ name: "idle", description: "Never runs", run: () => "" });

export const EVERY_SCOPE: Scope[] = ["tasks", "approve", "admin", "tools", "deployment"];
export const bearer = (key: string | undefined): Record<string, string> =>
  key === undefined ? {} : { authorization: `Bearer ${key}` };

export type KeyedFleet = Awaited<ReturnType<typeof startKeyedFleet>>;

/** Every role, with keys on, an OIDC issuer, gRPC, a standing webhook, and the tools' token left to the database. */
export async function startKeyedFleet(more: Agent[] = []) {
  const receiver = await startReceiver();
  const issuer = await startIssuer();
  const standing = receiver.endpoint();
  const { auth, oidc, tenantLimits, allowHosts } = readSettings({
    ...issuer.env,
    TASKFLEET_OIDC_TENANT_CLAIM: "tenant",
    TASKFLEET_ALLOW_HOSTS: "127.0.0.1",
  });
  const fleet = await startTestFleet(
    { migrations, agents: [...running, ...more, idle], webhooks: [{ url: standing.url, events: ["approval.*"] }] },
    {
      settings: { auth, oidc, tenantLimits, allowHosts, grpcPort: 0, toolsToken: undefined },
      agents: [...running, ...more].map(({ name }) => name),
    },
  );
  const db = new pg.Pool({ connectionString: fleet.settings.databaseUrl, max: 2 });
  const replicas: { stop(): Promise<void> }[] = [];

  return {
    ...fleet,
    receiver,
    standing,
    db,
    issuer,
    /** Somebody who has signed in, of a tenant of their own unless one is named. With no roles they are a user. */
    async addPerson({
      tenant = randomUUID(),
      sub = randomUUID(),
      ...claims
    }: Claims & { tenant?: string; sub?: string } = {}) {
      const token = await issuer.token({ tenant, sub, ...claims });
      return { tenant, sub, token, client: createClient({ url: fleet.url, apiKey: token }), headers: bearer(token) };
    },
    /** A key of a tenant of its own, unless one is named. */
    async addKey(
      given: { tenant?: string; scopes?: Scope[]; roles?: string[]; agents?: string[]; name?: string } = {},
    ) {
      const { tenant = randomUUID(), scopes = EVERY_SCOPE, ...rest } = given;
      const { id, key } = await createKey(db, { tenant, scopes, ...rest });
      const client = createClient({ url: fleet.url, apiKey: key });
      return { tenant, key, client, headers: bearer(key), revoke: () => revokeKey(db, id) };
    },
    async addGateway(changes: Partial<Settings> = {}) {
      const replica = await startGateway({ ...fleet.settings, ...changes }, createLog(process.env.TEST_LOG ?? "error"));
      replicas.push(replica);
      return replica.url;
    },
    async stop() {
      await Promise.all([db.end(), ...replicas.map((replica) => replica.stop())]);
      await fleet.stop();
      receiver.stop();
      issuer.stop();
    },
  };
}
