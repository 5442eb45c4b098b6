import { BaseCallbackHandler } from "@langchain/core/callbacks/base";
import { AIMessageChunk } from "@langchain/core/messages";
import { ChatGenerationChunk } from "@langchain/core/outputs";
import { MemorySaver } from "@langchain/langgraph-checkpoint";
import { z } from "zod";
import { ModelMessage, type Span } from "../../../sdk/client/traces.ts";
import { TaskError, type Agent } from "../../../sdk/index.ts";
import { asStored, fingerprint } from "../../../shared/db/index.ts";
import type { Frame, MakeCall } from "../context/frame.ts";
import { modelHost, plainMessage, plainPrompt } from "../context/record-calls.ts";
import { modelTools } from "../forms/model-tools.ts";
import type { AgentDependencies } from "../forms/prepare-agent.ts";
import { reviveError, type StoredError } from "../history/stored-error.ts";
import { stateSerializer } from "../langgraph/checkpoints/from-json.ts";
import { spanOf } from "../langgraph/store/store-calls.ts";
import { Found, type Items } from "../langgraph/store/stored-items.ts";
import type { AgentModel } from "../models/agent-model.ts";
import type { Downloader } from "../models/files/fetch-file.ts";
import type { Reply } from "../models/fleet-model.ts";
import { OUTAGE_CODES } from "../models/model-failure.ts";
import { Outage } from "../outage.ts";
import { partWriter } from "../own-models/stored-reply.ts";
import { isHarmless } from "../own-tools/unadopted-tools.ts";
import type { Runtime } from "../run/run.ts";
import type { ToolClient } from "../tools/tool-client.ts";
import { ReplaySaver } from "./replay-saver.ts";
import { modelRequest, withoutIds, type Tape } from "./tape.ts";

const OwnReply = z.object({ pieces: z.array(z.unknown()).optional(), error: z.custom<StoredError>().optional() });

export interface Stage {
  agent: Agent;
  tape: Tape;
  /** The number of the run that is going on. */
  run(): number;
  /** Ends the replay of this segment, because the trace has nothing to give it. */
  halt(): Promise<never>;
  /** The same, because the agent was about to call `what` for real. */
  refuse(what: string): Promise<never>;
}

export function recordedTools(stage: Stage): ToolClient {
  return {
    async call({ name, arguments: input }) {
      const span = stage.tape.take({ kind: "tool", name, input }, stage.run());
      if (!span || !hasResult(span)) return stage.halt();
      const { error, output, review } = span;
      return error ? { status: "error", ...error, thrown: output, ...review } : { status: "ok", output, ...review };
    },
    close: () => Promise.resolve(),
  };
}

export const noDownloads: Downloader = async () => ({ reason: "a replay fetches nothing" });

/** An agent's dependencies, with the trace in the place of models and steps, and with checkpoints in memory. */
export function recordedDependencies(stage: Stage, { settings }: Pick<Runtime, "settings">): AgentDependencies {
  const saver = new MemorySaver(stateSerializer);
  return {
    settings,
    noticeTools() {},
    makeCall: recordedSteps(stage),
    askModel: (offline, currentFrame) => recordedReplies(stage, offline, currentFrame),
    readCheckpointedLoop: async () => ({ messages: [] }),
    openCheckpoints: (run, _graph, suspensions) => ({
      saver: new ReplaySaver(saver, run, suspensions),
      isReplay: true,
      begun: async () => run.claim.resumed,
      unseenTurns: async () => run.request.history,
      interrupted: async () => [],
      beforeEffect: async () => {},
      complete: async () => {},
    }),
    openItems: () => recordedItems(stage),
    graphCallbacks: [new Guard(stage)],
  };
}

function recordedReplies(stage: Stage, offline: AgentModel, currentFrame: () => Frame): Reply {
  const { tape } = stage;
  return async function* (prompt, signal) {
    const span = tape.take(modelRequest(plainPrompt(prompt), "model"), stage.run());
    if (!span || !hasResult(span)) return await stage.halt();
    const { error } = span;
    if (error && OUTAGE_CODES.has(error.code)) throw new Outage(error.message, error);
    if (error) throw error.code === "model_error" ? new Error(error.message) : new TaskError(error.message, error);
    const recorded = ModelMessage.parse(span.output);
    if (span.name !== "offline") {
      yield chunkOf(recorded, span);
      return;
    }
    // The offline rules are the agent's own code, so they run again.
    for await (const chunk of offline.reply(prompt, modelHost(currentFrame()), signal)) {
      const both = { recorded: withoutIds(recorded), replayed: asStored(withoutIds(plainMessage(chunk))) };
      if (fingerprint(both.recorded) !== fingerprint(both.replayed)) {
        tape.findings.push({ kind: "model", name: "offline reply", change: "changed", ...both });
      }
      yield chunk;
    }
  };
}

/** Any other call goes on to the recorded tools, to the recorded replies or to a wait. */
function recordedSteps(stage: Stage): MakeCall {
  return async (action, inside, entry) => {
    const { kind, name = "" } = action;
    if (action.ownModel) {
      const { name: model, input } = action.ownModel();
      const span = stage.tape.take(modelRequest(input, model), stage.run());
      if (span?.usesContext) return action.live(inside, entry);
      return span && hasResult(span) ? ownReplyIn(span) : stage.halt();
    }
    if (kind !== "step") return action.live(inside, entry);
    const span = stage.tape.take({ kind, name, input: undefined }, stage.run());
    if (!span) return stage.halt();
    if (span.usesContext || !hasResult(span)) return action.live(inside, entry);
    if (span.error) throw new Error(span.error.message);
    return asStored(span.output);
  };
}

/** A trace of 0.1.0 has only the words and the calls of such a reply. */
function ownReplyIn(span: Span): unknown {
  const { pieces, error } = OwnReply.parse(span.reply ?? {});
  if (span.error) throw error ? reviveError(error) : new Error(span.error.message);
  if (pieces) return pieces;
  const message = chunkOf(ModelMessage.parse(span.output), span);
  return [partWriter()(new ChatGenerationChunk({ message, text: message.text }))];
}

function recordedItems(stage: Stage): Items {
  return {
    async read(read) {
      const span = stage.tape.take({ kind: "step", ...spanOf(read) }, stage.run());
      if (!span || !hasResult(span)) return stage.halt();
      const { error, output } = span;
      if (error) throw error.code === "step_error" ? new Error(error.message) : new TaskError(error.message, error);
      return Found.parse(output);
    },
    async write(change) {
      if (!change.former) stage.tape.take({ kind: "step", ...spanOf(change) }, stage.run());
    },
  };
}

function hasResult({ cutOff, endedAt }: Span): boolean {
  return endedAt !== null && !cutOff;
}

function chunkOf({ text, calls = [] }: ModelMessage, { name, tokens = { input: 0, output: 0 } }: Span): AIMessageChunk {
  return new AIMessageChunk({
    content: text,
    tool_call_chunks: calls.map(({ id, tool, arguments: given }, place) => ({
      type: "tool_call_chunk",
      index: place + 1,
      id,
      name: tool,
      args: typeof given === "string" ? given : JSON.stringify(given),
    })),
    response_metadata: { model_name: name },
    usage_metadata: {
      input_tokens: tokens.input,
      output_tokens: tokens.output,
      total_tokens: tokens.input + tokens.output,
    },
  });
}

/** Stops the tools that an agent runs by itself, since nothing can answer in their place. */
class Guard extends BaseCallbackHandler {
  readonly name = "taskfleet-replay";
  override readonly awaitHandlers = true;
  readonly #stage: Stage;
  readonly #fleetTools: string[];

  constructor(stage: Stage) {
    super();
    this.#stage = stage;
    this.#fleetTools = modelTools(stage.agent).map(({ name }) => name);
  }

  override async handleToolStart(
    ...[, , , , , , name = ""]: Parameters<NonNullable<BaseCallbackHandler["handleToolStart"]>>
  ): Promise<void> {
    if (!this.#fleetTools.includes(name) && !isHarmless(name))
      await this.#stage.refuse(`a tool in its own process, ${name}`);
  }
}
