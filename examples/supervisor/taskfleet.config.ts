import { defineAgent, defineConfig, TaskError } from "taskfleet";

const planner = defineAgent({
  name: "planner",
  description: "Plans a team event with its specialists",
  examples: ["Plan a workshop for 12 people"],
  delegates: ["rooms", "catering"],
  async run(ctx) {
    // The children run in parallel. While they do, or wait for a person, this task holds no worker.
    const results = await Promise.all([ctx.delegate("rooms", ctx.text), ctx.delegate("catering", ctx.text)]);
    return results
      .map(({ agent, text, error }) => `${agent}: ${error ? `failed (${error.message})` : text}`)
      .join("\n");
  },
});

const seats = { "the studio": 8, "the library": 20, "the hall": 120 };

const rooms = defineAgent({
  name: "rooms",
  description: "Finds the smallest room that seats a group",
  run({ text }) {
    const people = Number(/\d+/.exec(text)?.[0]);
    if (!people) throw new TaskError("the number of people is missing");
    const room = Object.entries(seats).find(([, count]) => count >= people);
    if (!room) throw new TaskError(`no room seats ${people}`);
    return `use ${room[0]}`;
  },
});

const catering = defineAgent({
  name: "catering",
  description: "Plans the food",
  async run(ctx) {
    const diet = await ctx.ask("Which diet should the lunch suit?");
    return `order a ${diet.text} lunch`;
  },
});

export default defineConfig({ agents: [planner, rooms, catering] });
