import { setTimeout as sleep } from "node:timers/promises";
import { isGraphBubbleUp } from "@langchain/langgraph";
import fc from "fast-check";
import { z } from "zod";
import { defineTool, ToolError, type AgentContext } from "../../sdk/index.ts";
import { fingerprint } from "../../shared/db/index.ts";
import { note } from "../support/notes.ts";

// Small agents, as data. The world that they meet never answers the same way twice, nor at the same speed.

export type Program =
  | { op: "write" | "send" | "read" | "step" | "model" | "ask" | "delegate" | "throw" }
  | { op: "sequence" | "all" | "race" | "nest"; parts: Program[] }
  | { op: "try"; parts: [body: Program, handler: Program]; rethrows: boolean };

const leaf = fc.oneof(
  { arbitrary: fc.constantFrom("write", "send", "read", "step", "model", "ask", "delegate"), weight: 30 },
  { arbitrary: fc.constant("throw"), weight: 1 },
);

function partOf(depth: number): fc.Arbitrary<Program> {
  if (depth === 0) return fc.record({ op: leaf });
  const part = partOf(depth - 1);
  const parts = fc.array(part, { minLength: 2, maxLength: 3 });
  return fc.oneof(
    fc.record({ op: leaf }),
    fc.record({ op: fc.constantFrom("sequence", "all", "race", "nest"), parts }),
    fc.record({ op: fc.constant("race"), parts }),
    fc.record({ op: fc.constant("try"), parts: fc.tuple(part, part), rethrows: fc.constantFrom(false, false, true) }),
  );
}

/** Each acts on what it has seen and then pauses, so that all of it is replayed at least once. */
export const programs: fc.Arbitrary<Program> = fc
  .tuple(partOf(3), partOf(2))
  .map(([first, second]) => ({ op: "sequence", parts: [first, { op: "write" }, { op: "ask" }, second] }));

export async function chance(fail: () => Error): Promise<string> {
  await sleep(Math.random() * 15);
  if (Math.random() < 0.15) throw fail();
  return String(Math.random());
}

const refusal = () => new ToolError(`Refused ${Math.random()}`);
const write = defineTool({ ...note, run: async (input, context) => (await chance(refusal), note.run(input, context)) });
const look = defineTool({
  ...note,
  name: "look",
  kind: "read",
  run: async () => ({ id: Number(await chance(refusal)) }),
});
/** What an outside service has received, by idempotency key. */
export const received = new Map<string, { taskId: string | null; text: string }>();
const send = defineTool({
  ...note,
  name: "send",
  kind: "external",
  idempotent: true,
  output: z.object({}),
  async run({ text }, { idempotencyKey, taskId }) {
    if (!received.has(idempotencyKey)) await chance(refusal);
    received.set(idempotencyKey, { taskId, text });
    return {};
  },
});
export const tools = [write, look, send];

/** What one run of a program did, as its own code saw it. */
export interface Account {
  begun: string[];
  done: string[];
  /** The steps whose stored results it was given, so that it did not see the effects inside them. */
  skipped: Set<string>;
  answer?: string;
}

/** Every effect and question depends on all that was seen before it, and on the order in which that came. */
export async function interpret(program: Program, ctx: AgentContext, account: Account, atEachPoint: () => void) {
  async function run(part: Program, path: string, seen: string[]): Promise<void> {
    atEachPoint();
    try {
      seen.push(`${path} ${JSON.stringify(await perform(part, path, seen))}`);
    } catch (error) {
      if (!isGraphBubbleUp(error)) seen.push(`${path} ${String(error)}`);
      throw error;
    } finally {
      atEachPoint();
    }
  }

  async function perform(part: Program, path: string, seen: string[]): Promise<unknown> {
    const text = `${path} ${fingerprint(seen)}`;
    const started = (parts: Program[]) => parts.map((each, place) => run(each, `${path}.${place}`, seen));
    switch (part.op) {
      case "write":
      case "send": {
        account.begun.push(text);
        const result = await ctx.call(part.op === "write" ? write : send, { text }, { key: path });
        account.done.push(text);
        return result;
      }
      case "read":
        return ctx.call(look, { text });
      case "step":
        return ctx.step(path, () => chance(() => new RangeError(`Broke ${Math.random()}`)));
      case "model":
        return (await ctx.model.invoke(text)).text;
      case "ask":
        return (await ctx.ask(text)).text;
      case "delegate":
        return ctx.delegate("child", text, { key: path });
      case "throw":
        throw new Error(`Thrown at ${path}`);
      case "all":
        return Promise.all(started(part.parts));
      case "race":
        return Promise.race(started(part.parts));
      case "sequence":
        for (const [place, each] of part.parts.entries()) await run(each, `${path}.${place}`, seen);
        return null;
      case "nest":
        account.skipped.add(path);
        return ctx.step(path, async () => {
          account.skipped.delete(path);
          const own = [text];
          await run({ op: "sequence", parts: part.parts }, path, own);
          return fingerprint(own);
        });
      case "try":
        try {
          return await run(part.parts[0], `${path}.0`, seen);
        } catch (error) {
          if (isGraphBubbleUp(error)) throw error;
          await run(part.parts[1], `${path}.1`, seen);
          if (part.rethrows) throw error;
          return "caught";
        }
    }
  }

  const seen: string[] = [];
  await run(program, "0", seen);
  return (account.answer = fingerprint(seen));
}
