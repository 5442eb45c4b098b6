import type { BaseChatModel } from "@langchain/core/language_models/chat_models";
import type { Agent } from "../../../sdk/index.ts";
import type { ModelSettings } from "../../../shared/settings/settings.ts";
import { compress } from "../compression/compress.ts";
import { Outage } from "../outage.ts";
import { bindsThinking, withValidThinking } from "../prompt/signed-thinking.ts";
import type { OpenSpan } from "../recorder.ts";
import { chooseProvider } from "./choose-provider.ts";
import { FleetModel, type Reply } from "./fleet-model.ts";
import { modelFailure } from "./model-failure.ts";
import type { ModelHost } from "./model-host.ts";
import { offlineReply } from "./offline-engine.ts";
import { providerReply } from "./provider-reply.ts";
import { briefing } from "./sendable-messages.ts";

/** An agent's model, shared by all its runs. `currentHost` gives the run that is calling, and `around` sees each reply. */
export function createAgentModel(
  agent: Agent,
  settings: ModelSettings,
  currentHost: (span?: OpenSpan) => ModelHost,
  around: (reply: Reply, name: string) => Reply = (reply) => reply,
): BaseChatModel {
  const choices = [agent.model ?? settings.name, ...(agent.fallbackModel ? [agent.fallbackModel] : [])];
  const providers = choices.map((choice) => chooseProvider(agent.name, choice, settings));

  const reply: Reply = async function* (prompt, callerSignal, span) {
    const host = currentHost(span);
    const signal = callerSignal ? AbortSignal.any([host.signal, callerSignal]) : host.signal;
    const failures: Error[] = [];

    for (const provider of providers) {
      signal.throwIfAborted();
      if (provider === "offline") {
        yield await offlineReply(agent, prompt, host);
        return;
      }
      // A fallback that a budget may not pay for leaves the first model's outage to be waited out.
      const refund = await host.pay(provider).catch((error: Error) => void failures.push(error));
      if (!refund) break;
      let begun = false;
      try {
        const compressed = compress(agent, prompt);
        const preamble = [prompt.tools, briefing(host.request)];
        const signed = bindsThinking(provider)
          ? withValidThinking(compressed.prompt.messages, preamble, false)
          : undefined;
        if (signed) compressed.prompt = { ...prompt, messages: signed.messages };
        for await (const chunk of providerReply(provider, compressed, host, signal)) {
          begun = true;
          if (signed && chunk.response_metadata.model_name) chunk.response_metadata.answered = signed.mark;
          yield chunk;
        }
        return;
      } catch (error) {
        signal.throwIfAborted();
        const failure = modelFailure(error, provider);
        if (!failure) throw error;
        failures.push(failure);
        // Text that has gone out cannot be taken back, so only a new run can start that answer again.
        if (begun || !(failure instanceof Outage)) break;
        refund();
        if (provider !== providers.at(-1)) host.think(`${failure.message} Trying the fallback model.`);
      }
    }
    const failure = failures.reduce(combine);
    if (failure instanceof Outage) await host.waitOut(failure);
    throw failure;
  };
  const [first] = providers;
  return new FleetModel(around(reply, typeof first === "object" ? first.name : "offline"));
}

/** The first model will be back, so its outage stands whatever is wrong with the fallback. */
function combine(first: Error, fallback: Error): Error {
  if (!(first instanceof Outage)) return first;
  return new Outage(`${first.message} (fallback: ${fallback.message})`, first);
}
