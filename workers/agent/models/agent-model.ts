import type { BaseChatModel } from "@langchain/core/language_models/chat_models";
import type { AIMessageChunk } from "@langchain/core/messages";
import { TaskError, type Agent } from "../../../sdk/index.ts";
import type { ModelSettings } from "../../../shared/settings/index.ts";
import { Outage } from "../outage.ts";
import { FleetModel } from "./fleet-model.ts";
import { modelFailure, readError, wasTurnedAway } from "./model-failure.ts";
import { traitsOf } from "./model-traits.ts";
import { offlineReply } from "./offline-engine.ts";
import { Draft, Lessons, type Sendable } from "./prompt/draft.ts";
import type { WatchedPrompt } from "./prompt/omissions.ts";
import type { ModelHost, Provider } from "./provider.ts";
import { chooseProvider } from "./providers/choose-provider.ts";
import { formatByCall } from "./reply/format-by-call.ts";
import { providerReply } from "./reply/provider-reply.ts";

/** One call of an agent's model. */
interface Call {
  prompt: WatchedPrompt;
  host: ModelHost;
  signal: AbortSignal;
}

/** Text that has gone out cannot be taken back, so once a reply has `begun`, only a new run can start it again. */
interface Failed {
  failure: Error;
  begun: boolean;
}

/** An agent's model with its fallback, shared by all its runs. */
export interface AgentModel {
  /** Of the model that is tried first. */
  name: string;
  reply(prompt: WatchedPrompt, host: ModelHost, signal: AbortSignal | undefined): AsyncIterable<AIMessageChunk>;
}

/** An agent's model for use outside any run, so its replies are neither stored nor traced. */
export function createAgentModel(agent: Agent, settings: ModelSettings, currentHost: () => ModelHost): BaseChatModel {
  const model = chooseAgentModel(agent, settings);
  return new FleetModel(
    (prompt, signal) => model.reply(prompt, currentHost(), signal),
    traitsOf(agent.model, settings.name),
  );
}

export function chooseAgentModel(agent: Agent, settings: ModelSettings): AgentModel {
  const choices = [agent.model ?? settings.name, ...(agent.fallbackModel ? [agent.fallbackModel] : [])];
  const models = choices.map((choice) => ({
    provider: chooseProvider(agent.name, choice, settings),
    lessons: new Lessons(),
  }));

  const reply: AgentModel["reply"] = async function* (prompt, host, callerSignal) {
    const signal = callerSignal ? AbortSignal.any([host.signal, callerSignal]) : host.signal;
    const failures: Error[] = [];

    for (const [place, { provider, lessons }] of models.entries()) {
      signal.throwIfAborted();
      if (provider === "offline") {
        if (prompt.format) yield* formatByCall(prompt, prompt.format, (asCall) => offlineReply(agent, asCall, host));
        else yield await offlineReply(agent, prompt, host);
        return;
      }
      const unknown = provider.kind === "langchain" ? [] : (prompt.settings?.unknown ?? []);
      if (unknown.length > 0) host.think(unknownSettings(unknown, provider));
      const draft = new Draft({ agent, provider, lessons, prompt, request: host.request });
      const failed = yield* replyTo(draft, provider, { prompt, host, signal });
      if (!failed) return;
      failures.push(failed.failure);
      if (failed.begun || !(failed.failure instanceof Outage)) break;
      if (place < models.length - 1) host.think(`${failed.failure.message} Trying the fallback model.`);
    }
    const failure = failures.reduce(combine);
    if (failure instanceof Outage && !prompt.throwsOutage) await host.waitOut(failure);
    throw failure;
  };
  const first = models[0]?.provider;
  return { name: typeof first === "object" ? first.name : "offline", reply };
}

function unknownSettings(names: string[], { name }: Provider): string {
  return `The model ${name} is called without these settings, which it does not know: ${names.join(", ")}. Give them in the extraBody of the agent's model.`;
}

/** One model's reply. A prompt that it refuses is sent again without what it may have refused. */
async function* replyTo(
  draft: Draft,
  provider: Provider,
  { prompt, host, signal }: Call,
): AsyncGenerator<AIMessageChunk, Failed | undefined> {
  for (let sendable = await draft.write(); ;) {
    const overflow = draft.overflow(sendable);
    if (overflow) {
      const smaller = await draft.revise(overflow);
      if (!smaller) return { failure: overflow, begun: false };
      sendable = smaller;
      continue;
    }
    signal.throwIfAborted();
    // A fallback that a budget may not pay for leaves the first model's outage to be waited out.
    const refund = await host.pay(provider).catch((error: Error) => error);
    if (refund instanceof Error) return { failure: refund, begun: false };
    let begun = false;
    try {
      for await (const chunk of providerReply(provider, sendable, countingSavings(host, sendable), signal)) {
        if (!begun) {
          draft.taken();
          prompt.omitted?.(sendable.omissions);
        }
        begun = true;
        if (sendable.mark && chunk.response_metadata.model_name) chunk.response_metadata.answered = sendable.mark;
        yield chunk;
      }
      return undefined;
    } catch (error) {
      signal.throwIfAborted();
      const failure = modelFailure(error, provider);
      // The fleet's own verdict on a reply says nothing about the prompt, unless the window ran out.
      const wasAnswered = begun || (error instanceof TaskError && error.code !== "prompt_too_long");
      const revised = wasAnswered
        ? undefined
        : await draft.revise(failure ?? { message: readError(error, provider.apiKey).words });
      if (!begun && wasTurnedAway(error)) refund();
      if (revised) sendable = revised;
      else if (failure) return { failure, begun };
      else throw error;
    }
  }
}

/** The saving is below zero for a call that compression has caused. */
function countingSavings(host: ModelHost, { savedPerSent }: Sendable): ModelHost {
  if (savedPerSent === 0) return host;
  const replied: ModelHost["replied"] = (tokens, provider) =>
    host.replied({ ...tokens, savedTokens: Math.round(tokens.inputTokens * savedPerSent) }, provider);
  return { ...host, replied };
}

/** The first model will be back, so its outage stands whatever is wrong with the fallback. */
function combine(first: Error, fallback: Error): Error {
  if (!(first instanceof Outage)) return first;
  return new Outage(`${first.message} (fallback: ${fallback.message})`, first);
}
