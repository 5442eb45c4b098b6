import { randomInt } from "node:crypto";
import type { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { HumanMessage, SystemMessage, ToolMessage } from "@langchain/core/messages";
import { z } from "zod";

// Each probe resolves with what it saw, or rejects with what was wrong.

const SYSTEM = new SystemMessage("You are a helpful assistant.");

const LOOK_UP = {
  type: "function",
  function: {
    name: "get_tracking_number",
    description: "Gives the tracking number of an order.",
    parameters: { type: "object", properties: { order: { type: "string" } }, required: ["order"] },
  },
};
const Person = z.object({ name: z.string(), age: z.int() });

const quoted = (text: string): string => JSON.stringify(text.trim());

export async function probeReply(model: BaseChatModel, signal: AbortSignal): Promise<string> {
  const { text } = await model.invoke([SYSTEM, new HumanMessage("Say hello in a few words.")], { signal });
  if (text.trim() === "") throw new Error("The reply was empty.");
  return "It answered.";
}

/** The result is a number that the model cannot guess, so repeating it shows that the second request got through whole. */
export async function probeTools(model: BaseChatModel, signal: AbortSignal): Promise<string> {
  const withTool = model.bindTools?.([LOOK_UP]) ?? model;
  const asked = [SYSTEM, new HumanMessage("What is the tracking number of order A17?")];
  const calling = await withTool.invoke(asked, { signal });
  const calls = calling.tool_calls ?? [];
  if (calling.invalid_tool_calls?.length) throw new Error("It called the tool with arguments that are not JSON.");
  if (!calls.some(({ name, args }) => name === LOOK_UP.function.name && /A17/i.test(String(args.order)))) {
    const made = calls.map(({ name, args }) => `${name}(${JSON.stringify(args)})`).join(", ");
    throw new Error(made ? `It made the wrong call: ${made}` : `It called no tool, and said ${quoted(calling.text)}`);
  }

  const number = String(randomInt(100_000, 1_000_000));
  const content = JSON.stringify({ trackingNumber: number });
  const results = calls.map(({ id = "", name }) => new ToolMessage({ tool_call_id: id, name, content }));
  const { text } = await withTool.invoke([...asked, calling, ...results], { signal });
  if (!text.includes(number)) throw new Error(`It did not use the tool's result, and said ${quoted(text)}`);
  return "It called a tool and used the result.";
}

export async function probeStructuredOutput(model: BaseChatModel, signal: AbortSignal): Promise<string> {
  const asked = [SYSTEM, new HumanMessage("Extract the person: Ada is 36 years old.")];
  const person = await model.withStructuredOutput(Person, { name: "person" }).invoke(asked, { signal });
  if (person.age !== 36 || !/ada/i.test(person.name))
    throw new Error(`It gave wrong values: ${JSON.stringify(person)}`);
  return "It filled in a schema.";
}
