import { LRUCache } from "lru-cache";
import { TaskError, type Agent, type AgentRequest } from "../../../../sdk/index.ts";
import { digestOf } from "../../../../shared/large-values/index.ts";
import type { Medium } from "../files/file-blocks.ts";
import { SHORTEN_PROMPT } from "../model-failure.ts";
import { knownContextTokens } from "../prices.ts";
import type { Prompt, Provider } from "../provider.ts";
import { compress } from "./compress.ts";
import { fitWindow } from "./fit-window.ts";
import type { Omissions } from "./omissions.ts";
import { pdfsCutShort, trialsFor, withoutRefusedMedia } from "./refused-media.ts";
import { briefing } from "./sendable-messages.ts";
import { bindsThinking, withValidThinking, type Mark } from "./signed-thinking.ts";
import { mediaIn, sum, tokensIn, tokensInText } from "./token-estimate.ts";
import { lastRequestAt } from "./turns.ts";

/** The rest of a window is for the reply, and for the error of the estimate. */
export const PROMPT_SHARE = 0.75;
/** Of a prompt that was refused as too long, the share that the next may have. */
const SHRINK_TO = 0.7;
const MAX_REFUSALS = 12;
/** A window that was learned is forgotten after this, since a local server can be restarted with a larger one. */
const LESSON_MS = 60 * 60_000;
/** With `max`, a cache would take all its room at once, and every agent's model has two. */
const LESSONS = { maxSize: 10_000, sizeCalculation: () => 1 };
const NO_ROOM = "it does not fit the model's window";

const ABOUT_MEDIA = /image|vision|multi-?modal|\b(?:pdf|file|document)s?\b|content.?(?:type|part|block)/i;
const UNSUPPORTED = /support|missing data required|failed to (?:load|decode)/i;
const ABOUT_THINKING = /signature|bound to a different/i;
/** As OpenAI, vLLM and Mistral, Anthropic, Gemini and llama.cpp state their windows. */
const STATED_WINDOW =
  /maximum context length (?:is|of) (\d+)|(\d+) maximum|tokens allowed \((\d+)\)|context size \((\d+) tokens/i;

/** What a worker has found out about one model from its replies and refusals. */
export class Lessons {
  /** By conversation and medium, since a refusal may have had another cause, and its words are not for others to read. */
  readonly media = new LRUCache<string, "taken" | { cause: string; taskId: string }>(LESSONS);
  /** By tenant, since text that the estimate counts badly makes the window seem smaller than it is. */
  readonly windows = new LRUCache<string, { room: number; until: number }>(LESSONS);
  listedWindow: number | undefined;
}

/** A prompt as it goes to a provider. */
export interface Sendable {
  prompt: Prompt;
  /** The tokens that compression saves for each one sent. Times those that a provider counted, that is the saving. */
  savedPerSent: number;
  omissions: Omissions;
  mark: Mark | undefined;
}

/** One call's prompt for one model, which is revised for as long as the model refuses something that can be left out. */
export class Draft {
  readonly #agent: Agent;
  readonly #provider: Provider;
  readonly #lessons: Lessons;
  readonly #prompt: Prompt;
  readonly #preamble: unknown;
  readonly #request: AgentRequest;
  /** By `#keyOf`, the words of the last refusal of a prompt that had the medium. */
  readonly #causes = new Map<string, string>();
  /** The keys of the media that the present trial leaves out. */
  #refused = new Set<string>();
  #trials: Medium[][] | undefined;
  #wasRepeated = false;
  /** The tokens that the prompt may have, once a refusal has shown that it must be smaller. */
  #room = Infinity;
  #afresh = false;
  #refusals = 0;
  #hadMedia = false;
  #last: Sendable | undefined;
  #preambleSize: number | undefined;

  constructor(call: { agent: Agent; provider: Provider; lessons: Lessons; prompt: Prompt; request: AgentRequest }) {
    this.#agent = call.agent;
    this.#provider = call.provider;
    this.#lessons = call.lessons;
    this.#prompt = call.prompt;
    this.#request = call.request;
    this.#preamble = [call.prompt.tools, briefing(call.request)];
  }

  async write(): Promise<Sendable> {
    const binds = bindsThinking(this.#provider);
    const { omissions, compressed, fitted } = await this.#fit(binds);
    const tooLong = "to fit the model's window.";
    if (fitted.leftOut > 0) omissions.notes.push(`${fitted.leftOut} earlier messages were left out, ${tooLong}`);
    const cutShort = fitted.cutShort.length;
    if (cutShort > 0) omissions.notes.push(`${cutShort} tool results were cut short, ${tooLong}`);

    const { messages, mark } = binds
      ? withValidThinking(fitted.messages, this.#preamble, this.#afresh)
      : { ...fitted, mark: undefined };
    const prompt = { ...this.#prompt, messages };
    const saved = compressed.savedIn(fitted.messages);
    const savedPerSent = compressed.isExtraCall ? -1 : saved && saved / this.#tokensOf(prompt);
    return (this.#last = { prompt, savedPerSent, omissions, mark });
  }

  /** Some local servers cut a long prompt without a word, so one that is well over a stated window is not sent. */
  overflow({ prompt }: Sendable): TaskError | undefined {
    const { contextTokens, name } = this.#provider;
    if (contextTokens === undefined || this.#tokensOf(prompt) * PROMPT_SHARE <= contextTokens) return undefined;
    const sizes = `about ${this.#tokensOf(prompt)} tokens with all earlier turns left out, and its contextTokens is ${contextTokens}`;
    return new TaskError(`The model ${name} cannot take so long a prompt: it has ${sizes}. ${SHORTEN_PROMPT}`, {
      code: "prompt_too_long",
    });
  }

  /** Another prompt to send after this failure of the last one, if there is any that might do better. */
  async revise({ code, message }: { code?: string; message: string }): Promise<Sendable | undefined> {
    const refused = this.#last?.prompt;
    if (!refused) return undefined;
    const media = refused.messages.flatMap(mediaIn);
    this.#hadMedia ||= media.length > 0;
    // The words before the colon are the fleet's own, and have the model's name in them.
    const reason = message.slice(message.indexOf(": ") + 1).trim();

    if (code === "prompt_too_long") {
      if (++this.#refusals > MAX_REFUSALS) return undefined;
      const size = this.#tokensOf(refused);
      const stated = Number(STATED_WINDOW.exec(reason)?.slice(1).find(Boolean) ?? Infinity);
      const before = this.#room;
      this.#room = Math.min(size * SHRINK_TO, stated * PROMPT_SHARE);
      const smaller = await this.write();
      if (this.#tokensOf(smaller.prompt) < size) return smaller;
      this.#room = before;
      return this.#without(media, reason);
    }
    if (code === "model_request" && ABOUT_THINKING.test(reason) && bindsThinking(this.#provider) && !this.#afresh) {
      this.#afresh = true;
      return this.write();
    }
    // Servers refuse a medium in many words. OpenRouter does so with a 404, llama.cpp with a 500, and a client
    // that has no form for it throws an error of its own.
    const isOddRefusal =
      [undefined, "model_not_found", "model_unavailable"].includes(code) &&
      ABOUT_MEDIA.test(reason) &&
      UNSUPPORTED.test(reason);
    if (media.length === 0 || (code !== "model_request" && !isOddRefusal)) return undefined;
    // A refusal that does not speak of media may pass by itself, and then no file is to blame.
    if (!this.#wasRepeated && !this.#trials && !ABOUT_MEDIA.test(reason)) {
      this.#wasRepeated = true;
      return this.#last;
    }
    return this.#without(media, reason);
  }

  /** Only a prompt that was taken shows what was wrong with those before it. */
  taken(): void {
    const { media } = this.#lessons;
    const { tenant, taskId } = this.#request;
    for (const [key, cause] of this.#causes) if (this.#refused.has(key)) media.set(key, { cause, taskId });
    for (const medium of this.#last?.prompt.messages.flatMap(mediaIn) ?? []) media.set(this.#keyOf(medium), "taken");
    // A request with media may have been too large in bytes, which says nothing of the window.
    if (this.#room < Infinity && !this.#hadMedia) {
      this.#lessons.windows.set(tenant, { room: this.#room, until: Date.now() + LESSON_MS });
    }
  }

  /** The prompt of the next trial. What the model has taken before goes last. */
  async #without(media: Medium[], reason: string): Promise<Sendable | undefined> {
    const sent = new Map(media.map((medium) => [this.#keyOf(medium), medium]));
    if (sent.size === 0) return undefined;
    for (const key of sent.keys()) this.#causes.set(key, reason || "no reason given");
    if (!this.#trials) {
      const untried = [...sent].flatMap(([key, medium]) => (this.#lessons.media.get(key) === "taken" ? [] : medium));
      this.#trials = [...trialsFor(untried, reason), ...(untried.length < sent.size ? [[...sent.values()]] : [])];
    }
    const trial = this.#trials.shift();
    if (!trial) return undefined;
    this.#refused = new Set(trial.map((medium) => this.#keyOf(medium)));
    return this.write();
  }

  /** A result that is too long gives up its media one by one, PDFs first, before its text is cut. */
  async #fit(binds: boolean) {
    const { messages } = this.#prompt;
    const recent = messages.slice(Math.max(0, lastRequestAt(messages)));
    const attached = new Set(recent.flatMap(mediaIn).map((medium) => this.#keyOf(medium)));
    const crowdedOut = new Set<string>();
    const whyNot = (medium: Medium): string | undefined => {
      const key = this.#keyOf(medium);
      if (this.#refused.has(key)) return this.#causes.get(key);
      const lesson = this.#lessons.media.get(key);
      // A file that is attached again is offered again.
      const stands = typeof lesson === "object" && (lesson.taskId === this.#request.taskId || !attached.has(key));
      if (stands) return lesson.cause;
      return crowdedOut.has(key) ? NO_ROOM : undefined;
    };
    const room = this.#allowedTokens();
    for (;;) {
      const omissions: Omissions = { unread: [], notes: [] };
      const compressed = compress(this.#agent, await withoutRefusedMedia(messages, whyNot, omissions), {
        seldom: binds,
      });
      const fitted = fitWindow(compressed.messages, room === Infinity ? room : room - this.#preambleTokens());
      const lost = fitted.cutShort.flatMap(mediaIn).filter((medium) => !crowdedOut.has(this.#keyOf(medium)));
      const next = lost.findLast(({ type }) => type === "file") ?? lost.at(-1);
      if (!next) {
        omissions.unread.push(...pdfsCutShort(recent, fitted.cutShort, omissions));
        return { omissions, compressed, fitted };
      }
      crowdedOut.add(this.#keyOf(next));
    }
  }

  #keyOf(medium: Medium): string {
    return JSON.stringify([this.#request.tenant, this.#request.contextId, digestOf(medium.data)]);
  }

  #allowedTokens(): number {
    const lessons = this.#lessons;
    const lesson = lessons.windows.get(this.#request.tenant);
    const learned = lesson && lesson.until > Date.now() ? lesson.room : Infinity;
    const window =
      this.#provider.contextTokens ?? (lessons.listedWindow ??= knownContextTokens(this.#provider) ?? Infinity);
    return Math.min(this.#room, learned, window * PROMPT_SHARE);
  }

  #preambleTokens(): number {
    return (this.#preambleSize ??= tokensInText(JSON.stringify(this.#preamble)));
  }

  #tokensOf({ messages }: Prompt): number {
    return this.#preambleTokens() + sum(messages.map(tokensIn));
  }
}
