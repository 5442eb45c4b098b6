import { randomUUID } from "node:crypto";
import { createParser } from "eventsource-parser";
import { expect } from "vitest";
import { z } from "zod";
import { startGateway } from "../../apps/gateway/gateway.ts";
import { flattenConfig } from "../../apps/launcher/config/flatten-config.ts";
import { prepareDatabase } from "../../apps/launcher/prepare-database.ts";
import { createClient } from "../../sdk/client/index.ts";
import { defineAgent, defineTool, type Artifact } from "../../sdk/index.ts";
import { openBackend } from "../../shared/backend.ts";
import { createLog } from "../../shared/log.ts";
import type { Settings } from "../../shared/settings/index.ts";
import {
  claimTask,
  readTask,
  writeRun,
  type NewEvent,
  type NewWait,
  type RunOutcome,
} from "../../shared/tasks/index.ts";
import { createServices, testSettings, withFleetId } from "../support/services.ts";

const refund = defineTool({
  name: "refund",
  description: "Refund an order",
  kind: "write",
  input: z.object({ cents: z.int().positive() }),
  output: z.object({ id: z.int() }),
  approval: true,
  run: () => ({ id: 1 }),
});

const run = () => "";
const agents = [
  defineAgent({ name: "router", description: "Routes", examples: ["Where is my order?"], run }),
  defineAgent({ name: "clerk", description: "Refunds", version: "7", tools: [refund], run }),
  defineAgent({ name: "counter", description: "Counts every send", deduplicate: false, run }),
];

export type Rig = Awaited<ReturnType<typeof startRig>>;

/** Two gateways and no worker: a test plays the worker through the store, so that it decides when each event happens. */
export async function startRig(overrides: Partial<Settings> = {}) {
  const log = createLog(process.env.TEST_LOG ?? "error");
  const services = await createServices();
  await prepareDatabase(services.databaseUrl, flattenConfig({ agents }));
  const settings = await withFleetId(testSettings(services, overrides));
  const backend = await openBackend(settings, log, { outageTimeoutMs: 5_000 });
  const gateways: { stop(): Promise<void> }[] = [];

  async function addGateway(
    changes: Partial<Settings> = {},
    pace: { heartbeatMs?: number } = {},
    logLevel = log.level,
  ) {
    const started = await startGateway({ ...settings, ...changes }, log.child({}, { level: logLevel }), pace);
    let stopped: Promise<void> | undefined;
    const gateway = { url: started.url, client: createClient(started), stop: () => (stopped ??= started.stop()) };
    gateways.push(gateway);
    return gateway;
  }

  /** Starts a run of a task, as a worker would. */
  async function claim(id: string) {
    const task = (await readTask(backend.db, "default", id))!;
    const versions = [{ agent: task.agent, version: "7", build: "test", attempts: 3, deadlineMs: 600_000 }];
    const claimant = {
      workerId: randomUUID(),
      jobId: task.jobId!,
      versions,
      leaseMs: 600_000,
      admitSuspect: () => true,
    };
    const { lease } = (await claimTask(backend.store, task, claimant))!;
    const write = (events: NewEvent[], outcome?: RunOutcome) =>
      writeRun(backend.store, task, lease, { events, usage: null, rows: [] }, outcome);
    const pause = (...added: NewWait[]) => write([], { type: "pause", open: [], added, abandoned: [] });
    const call = () => ({ key: randomUUID(), fingerprint: "" });
    let written = "";
    return {
      id,
      task,
      write,
      async say(...chunks: string[]) {
        for (const text of chunks) {
          await write([{ type: "token", data: { offset: written.length, text } }]);
          written += text;
        }
      },
      attach: (artifact: Artifact) => write([{ type: "artifact", data: { artifact } }]),
      complete: (text = written) => write([], { type: "end", state: "completed", text }),
      fail: (message: string) => write([], { type: "end", state: "failed", error: { code: "agent_error", message } }),
      ask: (...questions: string[]) =>
        pause(...questions.map((text) => ({ ...call(), kind: "question" as const, request: { text } }))),
      needApproval(cents: number, kind: "call" | "outcome" = "call") {
        const request = { kind, tool: "refund", arguments: { cents }, summary: `Refund ${cents} cents` };
        return pause({ ...call(), kind: "approval", request, expiresInMs: 600_000 });
      },
      /** Resolves with the children's ids. */
      async delegate(...texts: string[]): Promise<string[]> {
        const request = { agent: "clerk" };
        await pause(...texts.map((text) => ({ ...call(), kind: "child" as const, request, input: { text } })));
        const { rows } = await backend.db.query("select id from taskfleet.tasks where parent_id = $1 order by id", [
          id,
        ]);
        return rows.map((row) => row.id);
      },
    };
  }

  /** Waits for the task with this text to be ready to run, as when its sender is blocked, and claims it. */
  async function claimByText(text: string) {
    const query = "select id from taskfleet.tasks where input->>'text' = $1 and job_id is not null";
    const find = async () => (await backend.db.query(query, [text])).rows[0]?.id;
    await expect.poll(find).toBeDefined();
    return claim(await find());
  }

  return {
    a: await addGateway(),
    b: await addGateway(),
    addGateway,
    backend,
    settings,
    claim,
    claimByText,
    async stop() {
      await Promise.all(gateways.map((gateway) => gateway.stop()));
      await backend.close();
      await services.stop();
    },
  };
}

/** A GET, or with a body a POST, and its JSON reply. A string is sent as it is. */
export async function http(url: string, body?: unknown, headers: Record<string, string> = {}) {
  const sent = typeof body === "string" ? body : JSON.stringify(body);
  const response = await fetch(url, { method: body === undefined ? "GET" : "POST", body: sent, headers });
  const text = await response.text();
  return { status: response.status, headers: response.headers, body: text ? JSON.parse(text) : undefined };
}

/** Reads server-sent events in the background. `ended` resolves with them all. */
export async function openEvents(url: string, init: RequestInit = {}) {
  const connection = new AbortController();
  const response = await fetch(url, { ...init, signal: connection.signal });
  expect(response.headers.get("content-type")).toBe("text/event-stream");
  const events: { id?: string; event?: string; data: ReturnType<typeof JSON.parse> }[] = [];
  const comments: string[] = [];
  const parser = createParser({
    onEvent: (event) => events.push({ ...event, data: JSON.parse(event.data) }),
    onComment: (comment) => comments.push(comment),
  });
  const ended = (async () => {
    for await (const text of response.body!.pipeThrough(new TextDecoderStream())) parser.feed(text);
    return events;
  })();
  return {
    events,
    comments,
    ended,
    async drop() {
      connection.abort();
      await ended.catch(() => {});
    },
  };
}

export async function collect<Item>(items: AsyncIterable<Item>): Promise<Item[]> {
  const all = [];
  for await (const item of items) all.push(item);
  return all;
}
