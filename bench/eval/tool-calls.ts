import { OpenAI } from "openai";
import { z } from "zod";
import type { TestFleet } from "../../apps/launcher/testing.ts";
import { defineAgent, defineTool } from "../../sdk/index.ts";
import { judgeCall, type Call, type ToolCallRow } from "./bfcl.ts";
import { MAX_TOKENS, mapRows, withFleet, type Rig } from "./rig.ts";
import { shareOf } from "./sets.ts";

const INSTRUCTIONS = "Answer the request by calling the right tool.";

/** Gives each row to the model twice: directly, and as an agent on a fleet. The first call that would run is judged. */
export async function evaluateToolCalls(rows: ToolCallRow[], rig: Rig) {
  const results = [];
  for (const batch of withoutNameClashes(rows)) {
    const agents = batch.map(agentFor);
    const judged = await withFleet(rig, { agents }, (fleet) =>
      mapRows(batch, rig.concurrency, async (row, index) => {
        const calls = { direct: await callDirectly(row, rig), loop: await callThroughLoop(fleet, row, index) };
        const [direct, loop] = [judgeCall(row, calls.direct), judgeCall(row, calls.loop)];
        if (!direct.rightCall || !loop.rightCall) {
          rig.miss(row.messages[0].content, JSON.stringify({ direct, loop, calls }));
        }
        return { direct, loop };
      }),
    );
    results.push(...judged);
  }
  const score = (some: ReturnType<typeof judgeCall>[]) => ({
    rightTool: shareOf(some, ({ rightTool }) => rightTool),
    rightCall: shareOf(some, ({ rightCall }) => rightCall),
  });
  return {
    rows: rows.length,
    direct: score(results.map(({ direct }) => direct)),
    loop: score(results.map(({ loop }) => loop)),
    rightOnlyDirectly: results.filter(({ direct, loop }) => direct.rightCall && !loop.rightCall).length,
    rightOnlyInLoop: results.filter(({ direct, loop }) => loop.rightCall && !direct.rightCall).length,
  };
}

/** Rows reuse tools' names, which must be unique in a fleet. */
function withoutNameClashes(rows: ToolCallRow[]): ToolCallRow[][] {
  const batches: ToolCallRow[][] = [];
  const clash = (one: ToolCallRow, other: ToolCallRow) =>
    one.functions.some(({ name }) => other.functions.some((each) => each.name === name));
  for (const row of rows) {
    const batch = batches.find((each) => !each.some((other) => clash(row, other)));
    if (batch) batch.push(row);
    else batches.push([row]);
  }
  return batches;
}

function agentFor({ functions }: ToolCallRow, index: number) {
  const tools = functions.map(({ name, description, parameters }) => {
    // As a user would write it: zod's own reading of the schema would invite arguments that the row does not list.
    const input = z.object(z.instanceof(z.ZodObject).parse(z.fromJSONSchema(parameters)).shape);
    return defineTool({ name, description, kind: "read", input, output: z.object({}), run: () => ({}) });
  });
  return defineAgent({ name: `row-${index}`, description: "A row", instructions: INSTRUCTIONS, tools, maxSteps: 3 });
}

async function callThroughLoop({ client }: TestFleet, row: ToolCallRow, index: number): Promise<Call | undefined> {
  const { id } = await client.submit({ agent: `row-${index}`, text: row.messages[0].content });
  const started = new Map<string, Call>();
  let call;
  for await (const { type, data } of client.stream(id)) {
    if (type === "tool_start") started.set(data.callId, { name: data.tool, arguments: data.arguments });
    if (type === "tool_end" && data.ok) call = started.get(data.callId);
    if (call ?? (type === "status" && data.state === "input-required")) break;
  }
  // The wording of the answer is not judged, so it is not waited for. The task may have ended already.
  await client.cancel(id).catch(() => {});
  return call;
}

async function callDirectly({ messages, functions }: ToolCallRow, { model }: Rig): Promise<Call | undefined> {
  const { choices } = await new OpenAI({ apiKey: process.env.OPENAI_API_KEY ?? "none" }).chat.completions.create({
    model: model.replace(/^openai:/, ""),
    temperature: 0,
    max_tokens: MAX_TOKENS,
    messages: [{ role: "system", content: INSTRUCTIONS }, ...messages],
    tools: functions.map((each) => ({ type: "function", function: each })),
  });
  const call = choices[0]?.message.tool_calls?.find((each) => each.type === "function")?.function;
  try {
    return call && { name: call.name, arguments: JSON.parse(call.arguments) };
  } catch {
    return call;
  }
}
