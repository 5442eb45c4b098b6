import { isDeepStrictEqual } from "node:util";
import { AIMessage, type BaseMessage } from "@langchain/core/messages";
import { ModelMessage, type ModelInput } from "../../../sdk/client/traces.ts";
import { TaskError } from "../../../sdk/index.ts";
import { asStored } from "../../../shared/db/index.ts";
import { messageOf } from "../../../shared/errors.ts";
import { contentCache, weigh } from "../../../shared/large-values/index.ts";
import { storedPrompt } from "../../../shared/observability/index.ts";
import type { SpanDetail } from "../../../shared/tasks/index.ts";
import type { AgentModel } from "../models/agent-model.ts";
import type { Reply } from "../models/fleet-model.ts";
import { unreadSentence, type Omissions, type WatchedPrompt } from "../models/prompt/omissions.ts";
import type { ModelHost, Prompt } from "../models/provider.ts";
import { Outage } from "../outage.ts";
import { Meter } from "../run/metering.ts";
import type { OpenSpan } from "../run/recorder.ts";
import type { Run } from "../run/run.ts";
import { isGuarded, type Frame } from "./frame.ts";
import { listedAgents } from "./other-agents.ts";
import { readFiles, reportUnread } from "./read-files.ts";

/** Of one message in a prompt. A reply is kept whole, since a replay gives it back. */
const MAX_RECORDED_TEXT = 32_768;
const ROLES: Record<string, string> = { human: "user", ai: "assistant" };

export function plainMessage(message: BaseMessage): ModelMessage {
  const made = AIMessage.isInstance(message) ? [message.tool_calls ?? [], message.invalid_tool_calls ?? []].flat() : [];
  const calls = made.map(({ id, name = "", args }) => ({ id, tool: name, arguments: args }));
  return { role: ROLES[message.type] ?? message.type, text: message.text, ...(calls.length > 0 && { calls }) };
}

export function plainPrompt({ messages, tools }: Pick<Prompt, "messages" | "tools">): ModelInput {
  return { messages: messages.map(plainMessage).map(clipped), tools: tools.map((tool) => tool.function.name) };
}

function clipped(message: ModelMessage): ModelMessage {
  const { text } = message;
  if (text.length <= MAX_RECORDED_TEXT) return message;
  return { ...message, text: `${text.slice(0, MAX_RECORDED_TEXT).toWellFormed()}… (${text.length} characters)` };
}

/** By their text or first call. The very object that was recorded before need not be cut into pieces again. */
const recorded = contentCache<ModelMessage>({
  maxSize: 16 * 1024 * 1024,
});

/** The `input` of a model's span. */
export function recordPrompt({ journal, claim }: Run, prompt: Pick<Prompt, "messages" | "tools">): unknown {
  const { messages, tools } = plainPrompt(prompt);
  const fixed = messages.map((message) => {
    const key = message.calls?.[0]?.id ?? message.text;
    const known = recorded.get(key);
    if (
      known &&
      known.text === message.text &&
      known.role === message.role &&
      isDeepStrictEqual(known.calls, message.calls)
    )
      return known;
    const copy = ModelMessage.parse(asStored(message));
    recorded.set(key, copy, { size: weigh(copy) });
    return copy;
  });
  return storedPrompt(journal.pieces, { messages: fixed, tools }, claim.task.parentId === null ? "context" : "tree");
}

/** Asks a model for the run that is calling, and gives each reply a span. */
export function recordCalls(model: AgentModel, currentFrame: () => Frame): Reply {
  // A span has this name until the reply says which model gave it.
  const { name } = model;

  return async function* (prompt, signal) {
    const frame = currentFrame();
    const { run } = frame;
    const span = run.recorder.begin("model", name, { input: recordPrompt(run, prompt) });

    const output: ModelMessage = { role: "assistant", text: "" };
    const detail: SpanDetail = { output };
    let answeredBy: string | undefined;
    const omitted = ({ unread, notes }: Omissions): void => {
      reportUnread(run, unread);
      const all = [...notes, ...unread.map(unreadSentence)];
      if (all.length > 0) detail.leftOut = [...(detail.leftOut ?? []), ...all];
    };
    try {
      // Files are read inside the span, since that takes time, and only for a call that is really made.
      const read = name === "offline" ? { ...prompt, unread: [] } : await readFiles(prompt.messages, run);
      omitted({ unread: read.unread, notes: turnsLeftOut(run) });
      const watched: WatchedPrompt = { ...prompt, messages: read.messages, omitted };
      for await (const chunk of model.reply(watched, modelHost(frame, span), signal)) {
        const { text, calls } = plainMessage(chunk);
        output.text += text;
        if (calls) output.calls = structuredClone(calls);
        if (text !== "") detail.firstTokenMs ??= span.elapsedMs();
        answeredBy = chunk.response_metadata.model_name ?? answeredBy;
        yield chunk;
      }
    } catch (error) {
      const code = error instanceof TaskError || error instanceof Outage ? error.code : "model_error";
      detail.error = { code, message: messageOf(error) };
      throw error;
    } finally {
      span.end(detail, answeredBy);
    }
  };
}

/** A graph has its own state, and so may have all of them. */
function turnsLeftOut({ agent, claim, request }: Run): string[] {
  const count = (claim.task.historyEnd ?? 0) - request.history.length;
  return count > 0 && !agent.graph ? [`The first ${count} turns are no longer in the conversation's history.`] : [];
}

/** What a model needs from a run. Its tokens and cost go on `span`. */
export function modelHost(frame: Frame, span?: OpenSpan): ModelHost {
  const { run } = frame;
  const { request, signal, journal } = run;
  const meter = new Meter(run);
  return {
    request,
    signal,
    agents: () => listedAgents(run, "delegates", "handoffs"),
    think: (text) => journal.emit({ type: "thought", data: { text } }),
    isGuarded: isGuarded(frame),
    pay: (provider) => meter.pay(provider).then(() => () => journal.refund("modelCalls")),
    replied: (tokens, provider) => meter.count(provider.name, tokens, span),
    waitOut: (outage) => run.stop(outage),
  };
}
