import { afterAll, expect, onTestFinished, test } from "vitest";
import { flattenConfig } from "../../apps/launcher/config/flatten-config.ts";
import { bundledConfig } from "../../bundled/index.ts";
import { offlinePlan } from "../../bundled/router/offline.ts";
import { defineAgent, TaskError } from "../../sdk/index.ts";
import { describeAgent } from "../../shared/agents/index.ts";
import { startScriptedOpenAi } from "../support/scripted-openai.ts";
import { route, startBundledFleet } from "./bundled-fleet.ts";

/** Each of the pair waits for the other to start, so they end only if they run at once. */
const started = new Set();
const partner = (name, description, examples) =>
  defineAgent({
    name,
    description,
    examples,
    async run() {
      started.add(name);
      await expect.poll(() => started.size).toBe(2);
      return `${name} done`;
    },
  });
const own = [
  defineAgent({ name: "notes", description: "Keeps notes", run: ({ text }) => `Noted: ${text}` }),
  partner("plants", "Gives advice on houseplants", ["Why are my fern's leaves yellow?"]),
  partner("translator", "Translates text", ["Translate this into German", "把这句话翻译成英文"]),
  defineAgent({
    name: "printer",
    description: "Prints documents",
    run() {
      throw new TaskError("Out of paper");
    },
  }),
];
const config = { include: [bundledConfig, { agents: own }] };
const agents = flattenConfig(config)
  .agents.map(describeAgent)
  .filter(({ routable }) => routable);
const planFor = (text) =>
  offlinePlan({ text, agents, history: [], handedOver: null }).calls[0].arguments.steps.map(({ agent }) => agent);

const fleet = await startBundledFleet({ config });
afterAll(() => fleet.stop());

test("every example on a card is routed to that card's agent alone", () => {
  const examples = agents.flatMap(({ name, examples }) => examples.map((example) => [example, [name]]));
  expect(examples.map(([example]) => [example, planFor(example)])).toEqual(examples);
});

test.each([
  ["add a note: buy oat milk", ["notes"]],
  ["my houseplant is drooping", ["plants"]],
  ["请翻译这段话", ["translator"]],
  ["ＩＳ ＩＴ ＳＮＯＷＩＮＧ in Oslo", ["weather"]],
  ["I was double charged and I want a refund now", ["support"]],
  ["I am off on a trip. Look for airline seats to Rome", ["flights"]],
  ["Forecast for Berlin on Friday, and also list the open tickets", ["weather", "support"]],
  ["Explain photosynthesis", []],
  ["给猫起个名字", []],
  ["?!", []],
])("%s goes to %j", (text, expected) => {
  expect(planFor(text)).toEqual(expected);
});

test("a user's new agent gets the task, with no change to the router", async () => {
  expect(await fleet.ask("Take a note about Tuesday")).toMatchObject({
    agent: "notes",
    text: "Noted: Take a note about Tuesday",
  });
});

test("independent parts run at once", async () => {
  const task = await fleet.ask("Translate 'good morning' into German, and why are my fern's leaves yellow?");
  expect(task).toMatchObject({ state: "completed", text: "translator done\n\nplants done" });
});

test("a failed part is named, with what was done and what was not started", async () => {
  const task = await fleet.ask("Keep a note of this, then print the documents, then get customer record 1");
  expect(task).toMatchObject({ state: "failed", error: { code: "part_failed" } });
  expect(task.error.message).toMatch(
    /^Noted: .*printer could not do "print the documents": Out of paper.*Not started: get customer/s,
  );
});

test("a follow-up stays with the agent that last answered, and a new subject does not", async () => {
  const { contextId } = await fleet.ask("Weather in Paris today");
  expect(await fleet.ask("and tomorrow?", { contextId })).toMatchObject({
    agent: "weather",
    text: expect.stringContaining("Paris"),
  });
  expect(await fleet.ask("伦敦呢？", { contextId })).toMatchObject({
    agent: "weather",
    text: expect.stringContaining("伦敦"),
  });
  expect(await fleet.ask("And show customer 2", { contextId })).toMatchObject({ agent: "customer-data" });
});

test.each([
  ["Explain photosynthesis", /^No agent here fits.*- notes: Keeps notes/s],
  ["给猫起个名字", /^没有适合.*- weather：例如/s],
])("says what the fleet can do, for %s", async (text, reply) => {
  const task = await fleet.ask(text);
  expect(task).toMatchObject({ agent: "router", state: "completed", text: expect.stringMatching(reply) });
  expect(task.text).not.toContain("echo");
});

test("a model's plan loses its repeats, and the cards' examples that the user did not ask for", async () => {
  const model = await startScriptedOpenAi();
  const onModel = await startBundledFleet({ model, config });
  onTestFinished(() => Promise.all([onModel.stop(), model.stop()]));
  const note = { agent: "notes", request: "Note the milk" };
  const copied = { agent: "customer-data", request: "Update my email to new@email.com" };
  const asked = { agent: "customer-data", request: "List all active customers" };
  model.script([route(note, copied, note, asked), "Five"]);
  const task = await onModel.ask("Note the milk, and tell me the email of the customers we have");
  const { items } = await onModel.client.list({ parentId: task.id });
  expect(items.map(({ input }) => String(input.text)).toSorted()).toEqual([asked.request, note.request]);
});

test("each bundled agent understands the examples that it suggests", async () => {
  const suggested = flattenConfig(bundledConfig).agents.flatMap(({ name, examples = [] }) =>
    examples.map((text) => fleet.ask(text, { agent: name })),
  );
  const lost = (await Promise.all(suggested)).filter(({ text }) => /did not understand|没能理解/.test(text));
  expect(lost.map(({ agent, input }) => `${agent}: ${input.text}`)).toEqual([]);
});
