import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { Annotation, interrupt, START, StateGraph } from "@langchain/langgraph";
import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { z } from "zod";
import { defineAgent, defineTool, TaskError, ToolError, type AgentContext } from "../../sdk/index.ts";
import { startTestFleet, type TestFleet } from "../support/fleet.ts";
import { ended, gate, guardedNote, note, notesConfig, notesOf, pendingApprovals } from "../support/notes.ts";
import { startScriptedOpenAi } from "../support/scripted-openai.ts";

type Body = (ctx: AgentContext) => Promise<string>;

const model = await startScriptedOpenAi();
const bodies = new Map<string, Body>();
const runOwn: Body = (ctx) => bodies.get(ctx.text)!(ctx);

/** Runs the body that its `text` names, as a tool. */
const probes = new Map<string, () => unknown>();
const probe = defineTool({
  ...note,
  name: "probe",
  kind: "read",
  output: z.object({ value: z.unknown().optional() }),
  run: async ({ text }) => ({ value: await probes.get(text)!() }),
});
const mail = defineTool({ ...note, name: "mail", run: () => Promise.reject(new ToolError("No such mailbox")) });
const about = {
  description: "Runs a test's code",
  tools: [note, guardedNote, probe, mail],
  delegates: ["child"],
  model: { name: "openai:scripted", baseUrl: model.url },
};
const State = Annotation.Root({ answer: Annotation<string> });
const agents = [
  defineAgent({ ...about, name: "function", run: runOwn }),
  defineAgent({
    ...about,
    name: "node",
    graph: ({ context }) =>
      new StateGraph(State)
        .addNode("only", async () => ({ answer: await runOwn(context()) }))
        .addEdge(START, "only")
        .compile(),
    input: () => ({ answer: "" }),
    output: ({ answer }) => answer,
  }),
  defineAgent({ name: "child", description: "A child", run: runOwn }),
];

let fleet: TestFleet;
beforeAll(async () => {
  fleet = await startTestFleet({ agents, include: [notesConfig] });
});
afterAll(() => Promise.all([fleet.stop(), model.stop()]));

function named<Code>(known: Map<string, Code>, code: Code) {
  const name = randomUUID();
  known.set(name, code);
  return name;
}
const child = (body: Body) => named(bodies, body);
const probing = (code: () => unknown) => ({ text: named(probes, code) });
const save = (ctx: AgentContext, text: string) => ctx.call(note, { text }, { key: text });
const answer = ({ id }: { id: string }, text = "yes") =>
  fleet.client.answer(id, { text }).then(() => ended(fleet.client, id));
const failingOnce = (error: Error) => {
  let calls = 0;
  return () => (calls++ === 0 ? Promise.reject(error) : Promise.resolve("fine"));
};

describe.each(["function", "node"])("a %s", (agent) => {
  const start = (body: Body) => fleet.client.submit({ agent, text: named(bodies, body), wait: true });

  it("sees the same child win a race on every replay", async () => {
    const slowly = gate();
    const [slow, quick] = [child(async () => (await slowly.pass(), "slow")), child(async () => "quick")];
    const task = await start(async (ctx) => {
      const { text } = await Promise.race([slow, quick].map((key) => ctx.delegate("child", key, { key })));
      await save(ctx, `book ${text}`);
      await ctx.ask("Happy?");
      return text;
    });
    slowly.open();
    const children = async () => (await fleet.client.list({ parentId: task.id, state: "completed" })).items;
    await expect.poll(children).toHaveLength(2);
    expect((await answer(task)).text).toBe("quick");
    expect(await notesOf(fleet, task.id)).toEqual(["book quick"]);
  });

  it("keeps a race's winner although it then awaits something of its own", async () => {
    const slowly = gate();
    const [slow, quick] = [child(async () => (await slowly.pass(), "slow")), child(async () => "quick")];
    const task = await start(async (ctx) => {
      const { text } = await Promise.race([slow, quick].map((key) => ctx.delegate("child", key, { key })));
      await sleep(50);
      slowly.open();
      return text;
    });
    expect(task.text).toBe("quick");
  });

  it("sees its own timer win against a call on every replay", async () => {
    const slowly = gate();
    const slow = probing(slowly.pass);
    const task = await start(async (ctx) => {
      const winner = await Promise.race([ctx.call(probe, slow).then(() => "call"), sleep(30, "timer")]);
      const saved = save(ctx, winner);
      slowly.open();
      await saved;
      await ctx.ask("Happy?");
      return winner;
    });
    expect((await answer(task)).text).toBe("timer");
    expect(await notesOf(fleet, task.id)).toEqual(["timer"]);
  });

  it.each([
    ["a write", (ctx: AgentContext, price: string) => save(ctx, price).then(() => ctx.ask("Happy?"))],
    ["a question with a key", (ctx: AgentContext, price: string) => ctx.ask(price, { key: "price" })],
  ])("sees a timeout again before %s, though the late result came during its backoff", async (_what, act) => {
    const late = probing(() => sleep(400, "in time"));
    const task = await start(async (ctx) => {
      const read = ctx.call(probe, late).then(({ value }) => String(value));
      const result = await Promise.race([read, sleep(50, "timed out")]);
      if (result === "timed out") await read.then(() => sleep(10));
      await act(ctx, result);
      return result;
    });
    expect(await answer(task)).toMatchObject({ text: "timed out", attempts: 1 });
  });

  it("lets the helpers that it did not await finish", async () => {
    const looking = probing(() => sleep(20));
    const task = await start(async (ctx) => {
      for (const text of ["a", "b"]) void ctx.call(probe, looking).then(() => save(ctx, text));
      return "done";
    });
    expect(await notesOf(fleet, task.id)).toEqual(["a", "b"]);
  });

  it("is given the stored replies of parallel model calls with the time in their prompts, each its own", async () => {
    model.script(({ user }) => ({ text: `${user.split(" ")[0]} ${Math.random()}` }));
    const task = await start(async (ctx) => {
      const replies = await Promise.all(
        ["a", "b", "c"].map((name) => ctx.model.invoke(`${name} ${performance.now()}`)),
      );
      return (await ctx.ask(replies.map(({ text }) => text).join())).text;
    });
    expect(await answer(task)).toMatchObject({ text: "yes", usage: { modelCalls: 3 } });
  });

  it("is given a structured reply again", async () => {
    model.script(() => ({ calls: [{ name: "extract", arguments: { pick: String(Math.random()) } }] }));
    const task = await start(async (ctx) => {
      const { pick } = await ctx.model.withStructuredOutput(z.object({ pick: z.string() })).invoke("Pick");
      await save(ctx, pick);
      return (await ctx.ask("Happy?")).text;
    });
    expect(await answer(task)).toMatchObject({ text: "yes", usage: { modelCalls: 1 } });
  });

  it("is waited for while a branch sleeps on its way to an effect that it made before", async () => {
    const wrote = gate();
    const untilWritten = probing(wrote.pass);
    const task = await start(async (ctx) => {
      const sleeper = sleep(1_500)
        .then(() => save(ctx, "late"))
        .then(wrote.open);
      await Promise.all([sleeper, ctx.call(probe, untilWritten).then(() => ctx.ask("Happy?"))]);
      return "done";
    });
    expect((await answer(task)).text).toBe("done");
  });

  it("does not complete on a later attempt once it has undone its work, and refuses a retry", async () => {
    const charge = failingOnce(new Error("The bank is closed"));
    const task = await start(async (ctx) => {
      await save(ctx, "fee added");
      try {
        await ctx.step("charge", charge);
      } catch (error) {
        await save(ctx, "fee removed");
        throw error;
      }
      return "fee charged";
    });
    expect(task).toMatchObject({ state: "failed", attempts: 1, error: { message: "The bank is closed" } });
    expect(await notesOf(fleet, task.id)).toEqual(["fee added", "fee removed"]);
    await expect(fleet.client.retry(task.id)).rejects.toThrow("Submit a new task");
  });

  it("forgets a failure that it has not acted on, and the step that followed from it", async () => {
    const flaky = failingOnce(new Error("Once"));
    const task = await start(async (ctx) => {
      await save(ctx, "before");
      const outcome = await ctx.step("flaky", flaky).catch(() => "failed");
      const report = await ctx.step("report", () => `It was ${outcome}`);
      if (outcome === "failed") throw new Error("Giving up");
      return report;
    });
    expect(task).toMatchObject({ text: "It was fine", attempts: 2 });
    expect(await notesOf(fleet, task.id)).toEqual(["before"]);
  });

  it("tells a replayed error by its class and its fields", async () => {
    class Declined extends Error {
      #code = 51;
      get reason() {
        return { code: this.#code };
      }
    }
    class Unrelated extends Error {}
    const pay = failingOnce(new Declined("No funds", { cause: new TypeError("Deep") }));
    const task = await start(async (ctx) => {
      const error = await ctx.step("pay", pay).catch((thrown) => thrown);
      const seen = [
        error instanceof Declined,
        error instanceof Unrelated,
        error.reason.code,
        error.cause instanceof TypeError,
      ];
      await save(ctx, seen.join());
      await ctx.ask("Another card?");
      return seen.join();
    });
    expect((await answer(task)).text).toBe("true,false,51,true");
  });

  it("knows a replayed ZodError", async () => {
    const task = await start(async (ctx) => {
      const error = await ctx.step("parse", () => z.number().parse("x")).catch((thrown) => thrown);
      return (await ctx.ask(`${error instanceof z.ZodError} ${error.issues[0].code}`)).text;
    });
    expect([task.text, (await answer(task)).text]).toEqual(["true invalid_type", "yes"]);
  });

  it("delegates a failed child again in a retry, unless it has acted on that failure", async () => {
    const failing = () => child(failingOnce(new TaskError("Sold out")));
    const booking =
      (text: string, undo: boolean): Body =>
      async (ctx) => {
        const result = await ctx.delegate("child", text);
        if (!result.error) return result.text;
        if (undo) await save(ctx, "refund");
        throw new TaskError("Could not book");
      };
    const retry = await fleet.client.retry((await start(booking(failing(), false))).id);
    expect((await ended(fleet.client, retry.id)).text).toBe("fine");
    await expect(fleet.client.retry((await start(booking(failing(), true))).id)).rejects.toThrow("Submit a new task");
  });

  it("seeks approval again in a retry, unless it has acted on the refusal", async () => {
    const refused = async (undo: boolean) => {
      const { id } = await start(async (ctx) => {
        await ctx.call(guardedNote, { text: "pay" }).catch(async (error) => {
          if (undo) await save(ctx, "undo");
          throw error;
        });
        return "paid";
      });
      await fleet.client.reject((await pendingApprovals(fleet.client, id))[0]!.id);
      return (await ended(fleet.client, id)).id;
    };
    const retry = await fleet.client.wait((await fleet.client.retry(await refused(false))).id);
    await fleet.client.approve((await pendingApprovals(fleet.client, retry.id))[0]!.id);
    expect((await ended(fleet.client, retry.id)).text).toBe("paid");
    await expect(fleet.client.retry(await refused(true))).rejects.toThrow("Submit a new task");
  });

  it("catches a model's refusal, and sees it again on a replay", async () => {
    model.script([{ error: { status: 400 } }, "Too late"]);
    const task = await start(async (ctx) => {
      const reply = await ctx.model.invoke("Hello").then(
        ({ text }) => text,
        (error: TaskError) => error.code,
      );
      await ctx.ask(reply);
      return reply;
    });
    expect((await answer(task)).text).toBe("model_request");
    expect(model.requests).toHaveLength(1);
  });

  it.each([
    ["the same", () => "Write a note"],
    ["with the time in it", () => `Write a note at ${performance.now()}`],
  ])("is given a model's stored reply, for a prompt that is %s", async (_how, prompt) => {
    model.script(["First", "Second", "Third", "Fourth"]);
    const task = await start(async (ctx) => {
      const replies = [(await ctx.model.invoke(prompt())).text, (await ctx.model.invoke(prompt())).text];
      await ctx.call(note, { text: replies.join() });
      await ctx.ask("Happy?");
      return replies.join();
    });
    expect(await answer(task)).toMatchObject({ text: "First,Second", usage: { modelCalls: 2 } });
  });

  it("reads a stored reply in the pieces that it came in, and may leave a stream half read", async () => {
    model.script([{ text: ["One ", "two ", "three"] }, { text: ["Never ", "read"] }]);
    const task = await start(async (ctx) => {
      let said = "";
      for await (const { text } of await ctx.model.stream("Count")) if ((said += text).includes("two")) break;
      await ctx.model.stream("Go on");
      await ctx.ask(said);
      return said;
    });
    expect((await answer(task)).text).toBe("One two ");
  });

  it("asks the model again after a reply that made it throw", async () => {
    model.script(["not JSON", '"fine"']);
    const task = await start(async (ctx) => {
      const { text } = await ctx.model.invoke("JSON, please");
      await sleep(150);
      return JSON.parse(text);
    });
    expect(task).toMatchObject({ text: "fine", attempts: 2 });
  });

  it("is stopped before it makes a write again under another key, and is told why", async () => {
    const task = await start(async (ctx) => {
      await ctx.call(note, { text: "paid" }, { key: `call_${randomUUID()}` });
      return (await ctx.ask("Happy?")).text;
    });
    expect((await answer(task)).error).toEqual({
      code: "replay_diverged",
      message: expect.stringMatching(/had called note \(".*call_.*"\), but its code now would call note .*ctx\.step/),
    });
    expect(await notesOf(fleet, task.id)).toEqual(["paid"]);
  });

  it("does not end without an answer that it has accepted", async () => {
    let runs = 0;
    const task = await start(async (ctx) => (runs++ === 0 ? (await ctx.ask("Paid?")).text : "late fee"));
    expect((await answer(task)).error?.message).toMatch(/had asked "Paid\?".*would end/);
  });

  it("may reword a question that has a key", async () => {
    const task = await start(async (ctx) => (await ctx.ask(`Paid by ${performance.now()}?`, { key: "paid" })).text);
    expect((await answer(task, "Paid")).text).toBe("Paid");
  });

  it("may give a key to a question that it has asked", async () => {
    let runs = 0;
    const task = await start(async (ctx) => (await ctx.ask("Paid?", runs++ === 0 ? {} : { key: "paid" })).text);
    expect((await answer(task, "Paid")).text).toBe("Paid");
  });

  it.each(["fails", "succeeds"])("catches the second of two calls, which fails before the first %s", async (first) => {
    const secondFailed = gate();
    const slow = probing(async () => {
      await secondFailed.pass();
      await sleep(20);
      if (first === "fails") throw new ToolError("First");
    });
    const failing = probing(() => (secondFailed.open(), Promise.reject(new ToolError("Second"))));
    const task = await start(async (ctx) => {
      const calls = [slow, failing].map(async (input) => ctx.call(probe, input));
      try {
        for (const call of calls) await call;
        return "neither";
      } catch (error) {
        return `caught ${(error as Error).message}`;
      }
    });
    expect(task).toMatchObject({ text: first === "fails" ? "caught First" : "caught Second", attempts: 1 });
  });

  it("fails with the cause of a call that it never awaited", async () => {
    const task = await start(async (ctx) => (void ctx.call(mail, { text: "Hi" }), "sent"));
    expect(task).toMatchObject({
      state: "failed",
      error: { message: expect.stringMatching(/did not await.*No such mailbox/) },
    });
  });
});

describe("a node whose own interrupt() passes through", () => {
  const start = (body: Body) => fleet.client.submit({ agent: "node", text: named(bodies, body), wait: true });

  it("a finally, has that take effect only once it has its answer", async () => {
    const task = await start(async (ctx) => {
      try {
        return (await save(ctx, `pay ${interrupt("Pay?")}`), "paid");
      } finally {
        await save(ctx, "unlock");
      }
    });
    expect([task.text, await notesOf(fleet, task.id)]).toEqual(["Pay?", []]);
    expect([(await answer(task)).text, await notesOf(fleet, task.id)]).toEqual(["paid", ["pay yes", "unlock"]]);
  });

  it("a catch that swallows it, fails with nothing written", async () => {
    const task = await start(async (ctx) => {
      try {
        return `paid ${interrupt("Pay?")}`;
      } catch {
        return (await save(ctx, "undo"), "undone");
      }
    });
    expect([task.error?.code, await notesOf(fleet, task.id)]).toEqual(["pause_caught", []]);
  });
});
