import { TaskError, type Agent, type AgentRequest } from "../../../sdk/index.ts";
import { compress } from "../compression/compress.ts";
import { knownContextTokens } from "../models/prices.ts";
import type { Prompt, Provider } from "../models/provider.ts";
import { briefing } from "../models/sendable-messages.ts";
import type { Medium } from "./file-blocks.ts";
import { fitWindow } from "./fit-window.ts";
import type { Omissions } from "./omissions.ts";
import { Recent } from "./recent.ts";
import { idOf, withoutRefusedMedia } from "./refused-media.ts";
import { bindsThinking, withValidThinking, type Mark } from "./signed-thinking.ts";
import { mediaIn, sum, tokensIn, tokensInText } from "./token-estimate.ts";

/** The rest of a window is for the reply, and for the error of the estimate. */
const PROMPT_SHARE = 0.75;
/** Of a prompt that was refused as too long, the share that the next may have. */
const SHRINK_TO = 0.7;
const MAX_REFUSALS = 12;
/** A window that was learned is forgotten after this, since a local server can be restarted with a larger one. */
const LESSON_MS = 60 * 60_000;
const REMEMBERED = 10_000;

const ABOUT_MEDIA = /image|vision|multi-?modal|\b(?:pdf|file|document)s?\b|content.?(?:type|part|block)/i;
const UNSUPPORTED = /support|missing data required|failed to (?:load|decode)/i;
const ABOUT_THINKING = /signature|bound to a different/i;
/** As OpenAI, vLLM and Mistral, Anthropic, Gemini and llama.cpp state their windows. */
const STATED_WINDOW =
  /maximum context length (?:is|of) (\d+)|(\d+) maximum|tokens allowed \((\d+)\)|context size \((\d+) tokens/i;

/** What a worker has found out about one model from its replies and refusals. */
export class Lessons {
  /** By `idOf`, whether the model took a medium. One damaged image says nothing about the next. */
  readonly media = new Recent<boolean>(REMEMBERED);
  /** By tenant, since text that the estimate counts badly makes the window seem smaller than it is. */
  readonly windows = new Recent<{ room: number; until: number }>(REMEMBERED);
  listedWindow: Promise<number | undefined> | undefined;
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
  readonly #tenant: string;
  readonly #refused = new Set<string>();
  /** The tokens that the prompt may have, once a refusal has shown that it must be smaller. */
  #room = Infinity;
  #afresh = false;
  #refusals = 0;
  #hadMedia = false;
  #last: Sendable | undefined;

  constructor(call: { agent: Agent; provider: Provider; lessons: Lessons; prompt: Prompt; request: AgentRequest }) {
    this.#agent = call.agent;
    this.#provider = call.provider;
    this.#lessons = call.lessons;
    this.#prompt = call.prompt;
    this.#tenant = call.request.tenant;
    this.#preamble = [call.prompt.tools, briefing(call.request)];
  }

  async write(): Promise<Sendable> {
    const omissions: Omissions = { unread: [], notes: [] };
    const binds = bindsThinking(this.#provider);
    const isRefused = (medium: Medium): boolean => {
      const id = idOf(medium);
      return this.#refused.has(id) || this.#lessons.media.get(id) === false;
    };
    const readable = await withoutRefusedMedia(this.#prompt.messages, isRefused, omissions);
    const compressed = compress(this.#agent, readable, { seldom: binds });
    const room = await this.#allowedTokens();
    const fitted = fitWindow(compressed.messages, room === Infinity ? room : room - this.#preambleTokens());
    const tooLong = "to fit the model's window.";
    if (fitted.leftOut > 0) omissions.notes.push(`${fitted.leftOut} earlier messages were left out, ${tooLong}`);
    if (fitted.cutShort > 0) omissions.notes.push(`${fitted.cutShort} tool results were cut short, ${tooLong}`);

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
    return new TaskError(`The model ${name} cannot take so long a prompt: it has ${sizes}`, {
      code: "prompt_too_long",
    });
  }

  /** Another prompt to send after this failure of the last one, if there is any that might do better. */
  async revise({ code, message }: { code?: string; message: string }): Promise<Sendable | undefined> {
    const refused = this.#last?.prompt;
    if (!refused || ++this.#refusals > MAX_REFUSALS) return undefined;
    const media = refused.messages.flatMap(mediaIn);
    this.#hadMedia ||= media.length > 0;
    // The words before the colon are the fleet's own, and have the model's name in them.
    const reason = message.slice(message.indexOf(": ") + 1);

    if (code === "prompt_too_long") {
      const size = this.#tokensOf(refused);
      const stated = Number(STATED_WINDOW.exec(reason)?.slice(1).find(Boolean) ?? Infinity);
      const before = this.#room;
      this.#room = Math.min(size * SHRINK_TO, stated * PROMPT_SHARE);
      const smaller = await this.write();
      if (this.#tokensOf(smaller.prompt) < size) return smaller;
      this.#room = before;
      return this.#without(media);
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
    return code === "model_request" || isOddRefusal ? this.#without(media) : undefined;
  }

  /** Only a prompt that was taken shows what was wrong with those before it. */
  taken(): void {
    const { media } = this.#lessons;
    for (const id of this.#refused) media.set(id, false);
    for (const medium of this.#last?.prompt.messages.flatMap(mediaIn) ?? []) media.set(idOf(medium), true);
    // A request with media may have been too large in bytes, which says nothing of the window.
    if (this.#room < Infinity && !this.#hadMedia) {
      this.#lessons.windows.set(this.#tenant, { room: this.#room, until: Date.now() + LESSON_MS });
    }
  }

  /** PDFs go first, since their text can stand in. What the model has taken before goes last. */
  async #without(media: Medium[]): Promise<Sendable | undefined> {
    const untried = media.filter((medium) => this.#lessons.media.get(idOf(medium)) !== true);
    const suspects = [untried.filter(({ type }) => type === "file"), untried, media].find(({ length }) => length > 0);
    if (!suspects) return undefined;
    for (const medium of suspects) this.#refused.add(idOf(medium));
    return this.write();
  }

  async #allowedTokens(): Promise<number> {
    const lessons = this.#lessons;
    const lesson = lessons.windows.get(this.#tenant);
    const learned = lesson && lesson.until > Date.now() ? lesson.room : Infinity;
    const window =
      this.#provider.contextTokens ?? (await (lessons.listedWindow ??= knownContextTokens(this.#provider))) ?? Infinity;
    return Math.min(this.#room, learned, window * PROMPT_SHARE);
  }

  #preambleTokens(): number {
    return tokensInText(JSON.stringify(this.#preamble));
  }

  #tokensOf({ messages }: Prompt): number {
    return this.#preambleTokens() + sum(messages.map(tokensIn));
  }
}
