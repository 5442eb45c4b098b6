import { dollars } from "../../../sdk/client/dollars.ts";
import type { Agent, ModelChoice } from "../../../sdk/index.ts";
import { SetupError } from "../../../shared/errors.ts";
import { embed } from "../../../shared/knowledge/index.ts";
import type { EmbeddingSettings, ModelSettings } from "../../../shared/settings/index.ts";
import { createAgentModel } from "../models/agent-model.ts";
import { knownContextTokens, tariffOf } from "../models/prices.ts";
import type { ModelHost, Provider, Tokens } from "../models/provider.ts";
import { chooseProvider } from "../models/providers/choose-provider.ts";
import { check, originOf, secretsIn, withoutSecrets, type Check, type ModelReport } from "./checks.ts";
import { probeReply, probeStructuredOutput, probeTools } from "./probes.ts";

export interface DoctorReport {
  ok: boolean;
  models: ModelReport[];
  /** The agents whose model is the offline engine, which there is no need to try. */
  offline: string[];
}

/** A model's own timeout is on silence, so it would never stop a reply that goes on without end. */
const PROBE_MS = 300_000;

interface Use {
  choice: ModelChoice;
  agents: Agent[];
  fallbackFor: Agent[];
}

/** Tries each distinct model once. They go one at a time, since a local server may have only one slot. */
export async function tryModels(
  agents: Agent[],
  settings: ModelSettings,
  embeddings: EmbeddingSettings | undefined,
): Promise<DoctorReport> {
  const models: ModelReport[] = [];
  const offline: Agent[] = [];
  for (const use of usesOf(agents, settings)) {
    if (nameOf(use.choice, settings) === "offline") offline.push(...use.agents);
    else
      models.push({
        ...(await tryModel(use, settings)),
        agents: names(use.agents),
        fallbackFor: names(use.fallbackFor),
      });
  }
  if (embeddings) models.push(await tryEmbeddings(embeddings));
  const ok = models.every(({ checks }) => checks.every(({ verdict }) => verdict !== "failed"));
  return { ok, models, offline: names(offline) };
}

const names = (agents: Agent[]): string[] => [...new Set(agents.map(({ name }) => name))];

const optionsOf = (choice: ModelChoice) =>
  typeof choice === "string" ? { name: choice } : "invoke" in choice ? undefined : choice;

/** Undefined for a LangChain model. */
function nameOf(choice: ModelChoice, settings: ModelSettings): string | undefined {
  const options = optionsOf(choice);
  return options && (options.name ?? settings.name);
}

/** Two choices are one model only if all their options agree, since any option can make a provider refuse a call. */
function usesOf(agents: Agent[], settings: ModelSettings): Use[] {
  const uses = new Map<unknown, Use>();
  const useOf = (choice: ModelChoice): Use => {
    const { name: _name, ...options } = optionsOf(choice) ?? {};
    const name = nameOf(choice, settings);
    const key = name === undefined ? choice : JSON.stringify([name, options]);
    const use = uses.get(key) ?? { choice, agents: [], fallbackFor: [] };
    uses.set(key, use);
    return use;
  };
  for (const agent of agents) {
    useOf(agent.model ?? settings.name).agents.push(agent);
    if (agent.fallbackModel) useOf(agent.fallbackModel).fallbackFor.push(agent);
  }
  return [...uses.values()];
}

async function tryModel(use: Use, settings: ModelSettings): Promise<Omit<ModelReport, "agents" | "fallbackFor">> {
  const { choice } = use;
  const users = [...use.agents, ...use.fallbackFor];
  let provider;
  try {
    provider = chooseProvider(users[0]?.name ?? "", choice, settings);
  } catch (error) {
    if (!(error instanceof SetupError)) throw error;
    const checks: Check[] = [{ name: "setup", verdict: "failed", detail: error.message }];
    return { model: nameOf(choice, settings) ?? "LangChain", address: null, checks };
  }
  if (provider === "offline") return { model: provider, address: null, checks: [] };

  const replies: Tokens[] = [];
  const agent = { name: "doctor", description: "Tries a model", instructions: "", model: choice };
  const model = createAgentModel(agent, settings, () => hostFor(replies));
  const limitMs = Math.max(PROBE_MS, provider.timeoutMs);
  const run = (name: Check["name"], probe: typeof probeReply, fix: string) =>
    check(name, fix, () => probe(model, AbortSignal.timeout(limitMs)));
  const reply = await run(
    "reply",
    probeReply,
    "Check that this is a chat model, and that maxTokens leaves it room to answer after it has reasoned.",
  );
  const afterReply: typeof run = async (name, ...rest) =>
    reply.verdict === "ok" ? run(name, ...rest) : { name, verdict: "skipped", detail: "It gave no reply." };
  const checks = [
    reply,
    await afterReply(
      "tools",
      probeTools,
      "Use a model that can call tools, and turn that on in its server: --jinja for llama.cpp, --enable-auto-tool-choice for vLLM.",
    ),
    await afterReply(
      "structuredOutput",
      probeStructuredOutput,
      "Use a stronger model for the router, the analyst and any code that calls withStructuredOutput.",
    ),
    checkPrice(provider, replies, names(users.filter(({ budget }) => budget?.costUsd !== undefined))),
    checkWindow(provider),
  ];
  const secrets = [provider.apiKey, ...Object.values(optionsOf(choice)?.headers ?? {}), ...secretsIn(provider.baseUrl)];
  return { model: provider.name, address: originOf(provider.baseUrl), checks: withoutSecrets(checks, secrets) };
}

/** Stands in for a run. Nothing is stored, and an outage is reported instead of waited out. */
function hostFor(replies: Tokens[]): ModelHost {
  const today = new Date().toISOString().slice(0, 10);
  const ids = { taskId: "doctor", contextId: "doctor", tenant: "default" };
  return {
    request: { ...ids, text: "", metadata: {}, history: [], profile: {}, handedOver: null, timezone: "UTC", today },
    signal: new AbortController().signal,
    agents: () => Promise.resolve([]),
    think: () => {},
    pay: () => Promise.resolve(() => {}),
    replied: (tokens) => void replies.push(tokens),
    waitOut: (outage) => Promise.reject(outage),
  };
}

/** An unknown cost is a failure only where an agent has a budget in money, whose tasks it would fail. */
function checkPrice(provider: Provider, replies: Tokens[], budgeted: string[]): Check {
  const tariff = tariffOf(provider);
  const costs = replies.map((tokens) => tariff?.(tokens) ?? null);
  if (tariff && !costs.includes(null)) {
    const total = costs.reduce<number>((sum, cost) => sum + (cost ?? 0), 0);
    const source = provider.price ? "its price option" : "the price list";
    return { name: "price", verdict: "ok", detail: `Known, from ${source}. These checks cost ${dollars(total)}.` };
  }
  const cause = tariff ? "The server reports no tokens" : "Unknown";
  const effect =
    budgeted.length > 0 ? `budget.costUsd fails the tasks of ${budgeted.join(", ")}` : "costUsd will be null";
  const fix = tariff
    ? "Have the server report usage when it streams."
    : "Give the model a price: { input, output }, in dollars for a million tokens.";
  return { name: "price", verdict: budgeted.length > 0 ? "failed" : "warning", detail: `${cause}, so ${effect}.`, fix };
}

function checkWindow(provider: Provider): Check {
  const tokens = provider.contextTokens ?? knownContextTokens(provider);
  if (tokens === undefined) {
    const detail = "Unknown, so a long prompt cannot be fitted before it is sent.";
    return { name: "window", verdict: "warning", detail, fix: "Give the model its contextTokens." };
  }
  const source = provider.contextTokens ? "its contextTokens option" : "the price list";
  return { name: "window", verdict: "ok", detail: `${tokens.toLocaleString("en-US")} tokens, from ${source}.` };
}

async function tryEmbeddings(settings: EmbeddingSettings): Promise<ModelReport> {
  const fix = "Check TASKFLEET_EMBEDDINGS, TASKFLEET_EMBEDDINGS_URL and TASKFLEET_EMBEDDINGS_API_KEY.";
  const result = await check("embedding", fix, async () => {
    const [one = [], other = []] = await embed(settings, ["Descale the kettle monthly.", "The train leaves at noon."]);
    if (one.length !== other.length) throw new Error("It gave vectors of different lengths.");
    if (one.every((value, place) => value === other[place]))
      throw new Error("It gave one vector for two different texts.");
    return `It gave vectors of ${one.length} dimensions.`;
  });
  const checks = withoutSecrets([result], [settings.apiKey, ...secretsIn(settings.baseUrl)]);
  return { model: settings.model, address: originOf(settings.baseUrl), agents: [], fallbackFor: [], checks };
}
