import { AIMessage, BaseMessage } from "@langchain/core/messages";
import { z } from "zod";
import type { GraphAgent } from "../../../sdk/agent.ts";
import { TaskError, type AgentContext, type Turn } from "../../../sdk/index.ts";
import { describeFaults } from "../../../shared/agents/index.ts";
import {
  AGENT_MODEL_NODE,
  RUN_COUNTS,
  STRUCTURED_RESPONSE,
  VALIDATE_INPUT,
} from "../../../shared/checkpoints/index.ts";
import { messageOf } from "../../../shared/errors.ts";
import { asShown } from "../as-shown.ts";
import { conversationToKeep } from "../context/conversation.ts";
import { readFiles, reportUnread } from "../context/read-files.ts";
import { hasRequestGuard } from "../langgraph/answer/guards.ts";
import { structuredResponse } from "../langgraph/answer/structured-response.ts";
import type { Declarations } from "../langgraph/graph-declarations.ts";
import type { GraphCheckpoints } from "../langgraph/stored-checkpoints.ts";
import { LIMITS } from "../limits.ts";
import { jsonIn } from "../models/structured-output.ts";
import type { Answer } from "../run/run-task.ts";
import type { Run } from "../run/run.ts";
import { sizeOf } from "../size-of.ts";
import { answerWith, answerWithData } from "./typed-data.ts";

// Both ends of a graph's task: the input that a request makes, and the answer that the last state makes.

const Fields = z.record(z.string(), z.unknown());
const Messages = z.array(z.unknown());

export interface GraphTask {
  agent: GraphAgent;
  declared: Declarations;
  run: Run;
  context: AgentContext;
}

/**
 * LangChain clears the counts of a `runLimit` in a last hook, which it skips if the limit itself ends the run. Every
 * later task of the conversation would then be over the limit from its start, so each task's input clears them.
 */
export async function inputOf(task: GraphTask, checkpoints: GraphCheckpoints): Promise<unknown> {
  const input = await requestedInput(task, checkpoints);
  const counts = Object.entries(RUN_COUNTS).filter(([field]) => task.declared.channels.includes(field));
  const fields = counts.length > 0 && Fields.safeParse(input).data;
  return fields ? { ...fields, ...structuredClone(Object.fromEntries(counts)) } : input;
}

async function requestedInput(task: GraphTask, checkpoints: GraphCheckpoints): Promise<unknown> {
  const { agent, declared, run, context } = task;
  const own = agent.input?.(context);
  if (own !== undefined && own !== null) return own;
  const { data, text } = context;
  if (!agent.exposesState) return { messages: await openingMessages(task, checkpoints, run.request.data) };

  const { inputFields } = declared;
  if (!inputFields) return data ?? text;
  if (!inputFields.includes("messages")) return fieldsAlone(task, inputFields);

  const given = Object.entries(Fields.safeParse(data).data ?? {});
  const fields = Object.fromEntries(given.filter(([name]) => inputFields.includes(name)));
  const others = given.filter(([name]) => !inputFields.includes(name));
  // What is no field of the state is told to the model, as the data of any other agent is.
  const told = given.length === 0 ? data : others.length > 0 ? Object.fromEntries(others) : undefined;
  const hasWords = text !== "" || told !== undefined || Boolean(context.files?.length);
  const opening = await openingMessages(task, checkpoints, told);
  return { ...fields, messages: [fields.messages ?? [], hasWords ? opening : opening.slice(0, -1)].flat() };
}

/** A chat window can send only text, so that may be the JSON of the fields, or the value of the only one. */
function fieldsAlone({ agent, context: { data, text } }: GraphTask, inputFields: string[]): Record<string, unknown> {
  const [only, another] = inputFields;
  const asText = only !== undefined && another === undefined ? { [only]: text } : undefined;
  const fields = Fields.safeParse(data ?? (text.trimStart().startsWith("{") ? jsonIn(text) : undefined)).data;
  const unknown = Object.keys(fields ?? {}).find((name) => !inputFields.includes(name));
  if (fields && unknown === undefined) return fields;
  if (asText && data === undefined) return asText;
  const problem = unknown === undefined ? "has no messages in its input" : `has no input "${unknown}"`;
  throw new TaskError(`The graph of ${agent.name} ${problem}. Send "data" with its fields: ${inputFields.join(", ")}`, {
    state: "rejected",
    code: "invalid_data",
  });
}

/** Files are read before they enter the state. So they are read once, and a model of the graph's own gets them too. */
async function openingMessages(
  { run, declared }: GraphTask,
  checkpoints: GraphCheckpoints,
  data: unknown,
): Promise<BaseMessage[]> {
  const unseen = await checkpoints.unseenTurns();
  const conversation = conversationToKeep(
    { ...run.request, data },
    hasRequestGuard(declared) ? withoutUnfinished(unseen) : unseen,
  );
  const { messages, unread } = await readFiles(conversation, run);
  reportUnread(run, unread);
  return messages;
}

/** A guard looks only at the last message, so a request that it has refused or would have edited must not come back. */
function withoutUnfinished(turns: Turn[]): Turn[] {
  const completed = new Set(
    turns.flatMap(({ kind, state = "completed", taskId }) => (kind === "reply" && state === "completed" ? taskId : [])),
  );
  return turns.map((turn) =>
    turn.role === "user" && !completed.has(turn.taskId)
      ? { ...turn, text: "[This message is left out.]", data: undefined, files: undefined }
      : turn,
  );
}

/** Checks the caller's fields as LangGraph is about to, since no further attempt would find them any better. */
export async function checkInput({ agent }: GraphTask, compiled: object, input: unknown): Promise<void> {
  if (!agent.exposesState) return;
  const graph = "graph" in compiled && compiled.graph instanceof Object ? compiled.graph : compiled;
  const validate: unknown = Reflect.get(graph, VALIDATE_INPUT);
  try {
    if (typeof validate === "function") await validate.call(graph, input);
  } catch (error) {
    const fault = error instanceof z.core.$ZodError ? describeFaults(error) : messageOf(error);
    throw new TaskError(`The data does not fit the input of ${agent.name}. ${fault}`, {
      state: "rejected",
      code: "invalid_data",
    });
  }
}

export function answerOf(task: GraphTask, state: unknown, lastReply: string | undefined): Promise<Answer> {
  const { agent, declared, run, context } = task;
  const { messages: all, [STRUCTURED_RESPONSE]: response, ...fields } = Fields.safeParse(state).data ?? {};
  const messages = Messages.safeParse(all).data ?? [];
  const last = BaseMessage.isInstance(state) ? state : messages.at(-1);
  const structured = structuredResponse(declared, { messages, response, lastReply, isGuarded: run.isGuarded });
  const modelsWords = structured?.words ?? (AIMessage.isInstance(last) ? last.text : "");

  if (agent.output) {
    const value = agent.output(state, context);
    const isBeside = structured && !agent.returns && typeof value === "string";
    return isBeside ? answerWithData(run, structured.data, value) : answerWith(run, value, modelsWords);
  }
  if (agent.returns) return answerWith(run, structured ? structured.data : state);
  if (structured) return answerWithData(run, structured.data, structured.words);
  if (typeof state === "string") return answerWith(run, state);

  const words = BaseMessage.isInstance(last) ? last.text : run.journal.answer;
  // The other fields of an agent's state are its middleware's, and no guard looks at them.
  if (agent.exposesState && last !== state && !declared.nodes.includes(AGENT_MODEL_NODE)) {
    if (!BaseMessage.isInstance(last)) return answerWithState(task, state, words);
    if (Object.keys(fields).length > 0) return answerWithState(task, fields, modelsWords);
  }
  if (BaseMessage.isInstance(last) || words !== "") return answerWith(run, words);
  const message = `The graph of ${agent.name} ended with no messages in its state: give the agent an "output" function`;
  throw new TaskError(message, { code: "no_output" });
}

/** Nobody chose this data, so its size must not fail the task. */
function answerWithState({ run, context }: GraphTask, state: unknown, words: string): Promise<Answer> {
  const data = asShown(state);
  if (sizeOf(data, LIMITS.data.bytes).total <= LIMITS.data.bytes) return answerWithData(run, data, words);
  context.artifact({ name: "state", data });
  return answerWith(run, words);
}
