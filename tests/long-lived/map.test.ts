import { Annotation, START, StateGraph } from "@langchain/langgraph";
import { afterAll, describe, expect, it } from "vitest";
import { z } from "zod";
import type { Task } from "../../sdk/client/index.ts";
import {
  defineAgent,
  defineTool,
  TaskError,
  type AgentContext,
  type ChildResult,
  type FunctionAgent,
} from "../../sdk/index.ts";
import { ended, gate, note, notesConfig } from "../support/notes.ts";
import { DAY, HOUR, startScriptedFleet } from "./scripted-fleet.ts";

const range = (length: number) => Array.from({ length }, (_, place) => place);
const texts = (results: ChildResult[]) => results.map(({ text, error }) => error?.code ?? text).join();

const echo = defineAgent({
  name: "echo",
  description: "Echoes",
  run: ({ text, data }) => text + (JSON.stringify(data) ?? ""),
});

const Gathered = Annotation.Root({
  all: Annotation<string[]>({ reducer: (all, more) => [...all, ...more].toSorted() }),
});
const graph = defineAgent({
  name: "graph",
  description: "Maps in two nodes at once",
  delegates: ["echo"],
  input: () => ({ all: [] }),
  output: ({ all }) => all.join(" "),
  graph: ({ context }) =>
    new StateGraph(Gathered)
      .addNode("short", async () => ({ all: [texts(await context().map("echo", ["a", "b"]))] }))
      .addNode("long", async () => ({
        all: [texts(await context().map("echo", "cdefg".split(""), { concurrency: 1 }))],
      }))
      .addEdge(START, "short")
      .addEdge(START, "long")
      .compile(),
});

/** The requests of `thrifty`, and how often `spender` has run for each. */
const spending = { requests: [] as string[], runs: [] as string[] };
const thrifty = defineAgent({
  name: "thrifty",
  description: "Maps under a budget",
  delegates: ["spender"],
  budget: { toolCalls: 9 },
  run: async (ctx) => texts(await ctx.map("spender", spending.requests, { concurrency: 1 })),
});
const spender = defineAgent({
  name: "spender",
  description: "Writes twice",
  tools: [note],
  async run(ctx) {
    spending.runs.push(ctx.text);
    for (const key of ["1", "2"]) await ctx.call(note, { text: `${ctx.text}${key}` }, { key });
    return ctx.text;
  },
});

const lister = defineAgent({
  name: "lister",
  description: "Maps requests of every form",
  delegates: ["echo"],
  run: async (ctx) =>
    texts(await ctx.map("echo", ["a", { text: "b", data: 1 }, "a", "x".repeat(20_000)], { concurrency: 1 })),
});

const double = defineAgent({
  name: "double",
  description: "Doubles a positive number",
  accepts: z.object({ n: z.number().positive() }),
  returns: z.object({ twice: z.number() }),
  run: ({ data }) => ({ twice: data.n * 2 }),
});
const doubler = defineAgent({
  name: "doubler",
  description: "Maps a typed agent",
  delegates: [double],
  async run(ctx) {
    const results = await ctx.map(
      double,
      [1, -1, 2].map((n) => ({ data: { n } })),
    );
    return results.map((result) => (result.state === "completed" ? result.data.twice : result.error.code)).join();
  },
});

const mailing = gate();
const mail = defineTool({
  name: "mail",
  description: "Sends one mail at a time",
  kind: "external",
  concurrency: 1,
  input: z.object({}),
  output: z.object({}),
  run: () => mailing.pass().then(() => ({})),
});
const mailer = defineAgent({
  name: "mailer",
  description: "Maps itself, and mails as a child",
  tools: [mail],
  delegates: ["mailer"],
  async run(ctx) {
    if (ctx.text === "go") return texts(await ctx.map("mailer", ["a", "b", "c", "d"], { concurrency: 2 }));
    await ctx.call(mail, {});
    return ctx.text;
  },
});

const { fleet, run, get } = await startScriptedFleet({
  include: [notesConfig],
  agents: [echo, graph, thrifty, spender, lister, double, doubler, mailer],
});
afterAll(fleet.stop);

/** One script for a task and for its children, each of which is given a number. */
const family =
  (
    parent: FunctionAgent["run"],
    child: (ctx: AgentContext, item: number) => Promise<string> | string,
  ): FunctionAgent["run"] =>
  (ctx) =>
    typeof ctx.data === "number" ? child(ctx, ctx.data) : parent(ctx);

function mapOver(ctx: AgentContext, items: number[], options?: Parameters<AgentContext["map"]>[2]) {
  const requests = items.map((data) => ({ text: ctx.text, data }));
  return ctx.map("scripted", requests, options);
}

const rows = async <Row extends object>(sql: string, ...values: unknown[]) =>
  (await fleet.db.query<Row>(sql, values)).rows;
const childrenOf = ({ id }: Task) =>
  rows<{ id: string; state: string; phase: string }>(
    "select id, state, phase from taskfleet.tasks where parent_id = $1 order by map_place",
    id,
  );
const phasesUnder = async (task: Task) => (await childrenOf(task)).map(({ phase }) => phase).join();
const notesIn = async ({ contextId }: Task) =>
  (
    await rows<{ text: string }>(
      "select notes.text from notes join taskfleet.tasks t on t.id = task_id where context_id = $1 order by 1",
      contextId,
    )
  )
    .map(({ text }) => text)
    .join();

/** Nothing of a tree that has ended is open, stored to start, or still counted. */
async function expectNothingLeft({ id }: Task) {
  const left = `
    select 'task' as what from taskfleet.tasks where root_id = $1 and (phase <> 'ended' or mapped <> 0 or maps is not null)
    union all select 'item' from taskfleet.map_items where root_id = $1
    union all select 'wait' from taskfleet.waits where root_id = $1 and state = 'pending'`;
  expect(await rows(left, id)).toEqual([]);
}

describe("results", () => {
  it("come in order, with failures among them, and the parent runs only twice for 520 children that sleep", async () => {
    let runs = 0;
    const task = await run(
      family(
        async (ctx) => (runs++, texts(await mapOver(ctx, range(520)))),
        async (ctx, item) => {
          await ctx.sleep("nap", item % 2 === 0 ? 2 * HOUR : HOUR);
          if (item === 7) throw new TaskError("No", { code: "unlucky" });
          return String(item);
        },
      ),
    );
    expect(task.waiting).toMatchObject({ reason: "children", items: { total: 520, ended: 0, failed: 0 } });
    await fleet.skip(HOUR);
    expect((await get(task)).waiting?.items).toEqual({ total: 520, ended: 260, failed: 1 });
    await fleet.skip(HOUR);
    expect((await get(task)).text).toBe(range(520).map(String).with(7, "unlucky").join());
    expect(runs).toBe(2);
    await expectNothingLeft(task);

    const trace = await fleet.client.trace(task.id);
    expect(trace.tasks).toHaveLength(521);
    expect(trace.truncated).toBeUndefined();
    expect(trace.spans.filter(({ kind }) => kind === "sleep")).toHaveLength(520);
    const first = await fleet.client.trace(task.id, { limit: 3 });
    expect(first).toMatchObject({ truncated: true, tasks: [{ id: task.id }, { text: "0" }, { text: "1" }] });
    expect(first.spans.filter(({ kind }) => kind === "sleep")).toHaveLength(2);
  });

  it("are given for strings and messages, repeated and large ones too, and the stream tells of each child", async () => {
    const task = await fleet.ask("go", { agent: "lister" });
    expect(task.text).toBe(`a,b1,a,${"x".repeat(20_000)}`);
    const told = (await fleet.events(task)).flatMap(({ type, data }) => (type === "delegate" ? data.text.length : []));
    expect(told).toEqual([1, 1, 1, 20_000]);
  });

  it("have the data of a typed agent, and a request that does not fit is one child's failure", async () => {
    expect((await fleet.ask("go", { agent: "doubler" })).text).toBe("2,invalid_data,4");
  });

  it("of an empty list need no pause", async () => {
    let runs = 0;
    expect((await run(async (ctx) => (runs++, JSON.stringify(await mapOver(ctx, []))))).text).toBe("[]");
    expect(runs).toBe(1);
  });

  it("reach the nodes of a graph", async () => {
    expect((await fleet.ask("go", { agent: "graph" })).text).toBe("a,b c,d,e,f,g");
  });

  it("of two maps stay apart, and are found by a parent that was running as the last child ended", async () => {
    const [child, parent] = [gate(), gate()];
    const script = family(
      async (ctx) => {
        const quick = mapOver(ctx, [1, 2], { key: "quick" }).then(async (results) => {
          await ctx.step("hold", parent.pass);
          return results;
        });
        return (await Promise.all([quick, mapOver(ctx, [3, 4], { key: "slow" })])).map(texts).join(" ");
      },
      async (_ctx, item) => (item === 4 && (await child.pass()), String(item)),
    );
    const task = await run(script, {}, { wait: false });
    await parent.reached;
    child.open();
    await expect.poll(() => phasesUnder(task)).toBe("ended,ended,ended,ended");
    parent.open();
    expect((await ended(fleet.client, task.id)).text).toBe("1,2 3,4");
  });

  it("of nested maps come back with a concurrency of one, and their children may delegate", async () => {
    const task = await run(
      family(
        async (ctx) => texts(await mapOver(ctx, [1, 2], { concurrency: 1 })),
        async (ctx, item) => {
          if (item > 100) return String(item);
          if (item > 10) return (await ctx.delegate("scripted", { text: ctx.text, data: item * 10 })).text;
          return `(${texts(await mapOver(ctx, [item * 10 + 1, item * 10 + 2], { concurrency: 1 }))})`;
        },
      ),
    );
    expect(task.text).toBe("(110,120),(210,220)");
    await expectNothingLeft(task);
  });
});

describe("concurrency", () => {
  it("counts children that are queued or running. One that waits frees its place, and wakes without one", async () => {
    const held = gate();
    const script = family(
      async (ctx) => texts(await mapOver(ctx, range(6), { concurrency: 2 })),
      async (ctx, item) => {
        if (item === 0) return (await ctx.ask("Well?")).text;
        if (item === 1) await ctx.waitFor("wake one");
        await held.pass();
        return String(item);
      },
    );
    const task = await run(script, {}, { wait: false });
    await expect.poll(() => phasesUnder(task)).toBe("paused,paused,running,running");
    await fleet.client.signal("wake one");
    await expect.poll(() => phasesUnder(task)).toBe("paused,running,running,running");
    await fleet.client.answer(task.id, { text: "yes" });
    await expect.poll(() => phasesUnder(task)).toBe("ended,running,running,running");
    held.open();
    expect((await ended(fleet.client, task.id)).text).toBe("yes,1,2,3,4,5");
  });

  it("does not count a child that waits for a place under a tool's limit", async () => {
    const task = await fleet.client.submit({ agent: "mailer", text: "go" });
    const phases = async () => (await childrenOf(task)).map(({ phase }) => phase).toSorted();
    await expect.poll(phases).toEqual(["paused", "paused", "paused", "running"]);
    mailing.open();
    expect((await ended(fleet.client, task.id)).text).toBe("a,b,c,d");
  });

  it.for([
    [undefined, 20],
    [Infinity, 25],
  ] as const)("of %s starts %i of 25", async ([concurrency, started]) => {
    const held = gate();
    const script = family(
      async (ctx) => texts(await mapOver(ctx, range(25), { concurrency })),
      () => held.pass().then(() => ""),
    );
    const task = await run(script, {}, { wait: false });
    await held.reached;
    expect(await childrenOf(task)).toHaveLength(started);
    held.open();
    await ended(fleet.client, task.id);
  });
});

describe("a cancel", () => {
  it("of the root ends the children that sleep or run, with theirs, and starts no more", async () => {
    const held = gate();
    const script = family(
      async (ctx) => texts(await mapOver(ctx, range(10), { concurrency: 1 })),
      async (ctx, item) => {
        if (item === 0) await mapOver(ctx, [100, 101]);
        await (item === 2 ? held.pass() : ctx.sleep("long", DAY));
        return "";
      },
    );
    const task = await run(script, {}, { wait: false });
    await held.reached;
    await fleet.client.cancel(task.id);
    held.open();
    expect((await childrenOf(task)).map(({ state }) => state)).toEqual(["canceled", "canceled", "canceled"]);
    await expectNothingLeft(task);
    expect((await fleet.events(task)).at(-1)).toMatchObject({ type: "done", data: { taskId: task.id } });
  });

  it("of one child is that child's result, and frees its place", async () => {
    const held = gate();
    const script = family(
      async (ctx) => texts(await mapOver(ctx, range(3), { concurrency: 1 })),
      async (_ctx, item) => (item === 0 && (await held.pass()), String(item)),
    );
    const task = await run(script, {}, { wait: false });
    await held.reached;
    await fleet.client.cancel((await childrenOf(task))[0]!.id);
    expect((await ended(fleet.client, task.id)).text).toBe("canceled,1,2");
    held.open();
  });

  it("comes of a race that the map has lost", async () => {
    const task = await run(
      family(
        (ctx) => Promise.race([mapOver(ctx, range(3)).then(texts), ctx.sleep("limit", HOUR).then(() => "late")]),
        (ctx) => ctx.sleep("long", DAY).then(() => ""),
      ),
    );
    await fleet.skip(HOUR);
    expect((await get(task)).text).toBe("late");
    await expectNothingLeft(task);
  });
});

describe("a retry", () => {
  const retried = async ({ id }: Task) => ended(fleet.client, (await fleet.client.retry(id)).id);

  async function overspend(): Promise<Task> {
    Object.assign(spending, { requests: "abcd".split(""), runs: [] });
    const task = await fleet.ask("go", { agent: "thrifty" });
    expect(task.error?.code).toBe("budget_exceeded");
    expect(await notesIn(task)).toBe("a1,a2,b1,b2,c1");
    await expectNothingLeft(task);
    return task;
  }

  it("after the one budget ran out goes on with the children that had not completed, and repeats no write", async () => {
    const task = await overspend();
    expect((await retried(task)).text).toBe("a,b,c,d");
    expect(await notesIn(task)).toBe("a1,a2,b1,b2,c1,c2,d1,d2");
    expect(spending.runs.join("")).toBe("abccd");
  });

  it("may change a request that had not completed, and no other", async () => {
    const task = await overspend();
    spending.requests = "azcd".split("");
    const refused = await retried(task);
    expect(refused.error).toMatchObject({ code: "replay_diverged", message: expect.stringContaining("Request 1 ") });
    spending.requests = "abcz".split("");
    expect((await retried(refused)).text).toBe("a,b,c,z");
    expect(await notesIn(task)).toBe("a1,a2,b1,b2,c1,c2,z1,z2");
  });

  it.for<[string, (errors: string[]) => Error]>([
    ["counts them", (errors) => new TaskError(`${errors.length} failed`)],
    ["quotes the first", (errors) => new Error(errors[0])],
    ["quotes the last", (errors) => new Error(errors.at(-1))],
  ])("is refused once the parent has acted on its children's failures, with an error that %s", async ([, errorOf]) => {
    const task = await run(
      family(
        async (ctx) => {
          const errors = (await mapOver(ctx, range(2))).map(({ error }) => error!.message);
          await ctx.call(note, { text: "reported" });
          throw errorOf(errors);
        },
        (_ctx, item) => Promise.reject(new TaskError(`Item ${item} is broken`)),
      ),
    );
    await expect(fleet.client.retry(task.id)).rejects.toMatchObject({ code: "not_retryable" });
  });

  it("of a parent that failed by a child's failure runs only that child again", async () => {
    const runs: number[] = [];
    let broken = true;
    const task = await run(
      family(
        async (ctx) => {
          const results = await mapOver(ctx, range(3), { concurrency: 1 });
          const error = results.find((result) => result.error)?.error;
          if (error) throw new TaskError(error.message);
          return texts(results);
        },
        async (ctx, item) => {
          runs.push(item);
          await ctx.call(note, { text: String(item) });
          if (item === 1 && broken) throw new TaskError("Not yet");
          return String(item);
        },
      ),
    );
    expect(task.error?.message).toBe("Not yet");
    broken = false;
    expect((await retried(task)).text).toBe("0,1,2");
    expect([runs.join(), await notesIn(task)]).toEqual(["0,1,2,1", "0,1,2"]);
  });
});

describe("a mistake starts nothing", () => {
  const mistakes: [string, (ctx: AgentContext) => Promise<unknown>, string, RegExp][] = [
    ["no list", (ctx) => ctx.map("scripted", "abc" as never), "invalid_map", /requests.*array/],
    ["a bad request", (ctx) => ctx.map("scripted", ["a", 7 as never]), "invalid_map", /requests\[1\]/],
    ["no concurrency", (ctx) => mapOver(ctx, [1], { concurrency: 0 }), "invalid_map", /concurrency/],
    ["a misspelt option", (ctx) => mapOver(ctx, [1], { concurency: 2 } as never), "invalid_map", /concurency/],
    ["an agent that is not listed", (ctx) => ctx.map("echo", ["a"]), "not_allowed", /does not list "echo"/],
    ["too many requests", (ctx) => mapOver(ctx, range(20_001)), "too_large", /20,000 requests/],
    ["too many bytes", (ctx) => ctx.map("scripted", Array(9).fill("é ".repeat(1_300_000))), "too_large", /32 MiB/],
    ["no key", (ctx) => Promise.all([mapOver(ctx, [1]), mapOver(ctx, [2])]), "duplicate_key", /its own \{ key \}/],
  ];
  it.for(mistakes)("%s", async ([, mistake, code, message]) => {
    const task = await run((ctx) => mistake(ctx).then(String));
    expect(task.error).toMatchObject({ code, message: expect.stringMatching(message) });
    expect(await childrenOf(task)).toEqual([]);
  });

  it("more children than the budget can pay for", async () => {
    spending.requests = range(10).map(String);
    const task = await fleet.ask("go", { agent: "thrifty" });
    expect(task.error?.code).toBe("budget_exceeded");
    expect(await childrenOf(task)).toEqual([]);
  });

  it.for([1, 0])("nor does a list of %i that has grown in the next run", async (length) => {
    let runs = 0;
    const task = await run(
      family(
        async (ctx) => {
          const results = await mapOver(ctx, range(length + Math.min(1, runs++)));
          await ctx.sleep("then", 0);
          return texts(results);
        },
        (_ctx, item) => String(item),
      ),
    );
    expect(task.error?.code).toBe("replay_diverged");
    expect(await childrenOf(task)).toHaveLength(length);
  });
});
