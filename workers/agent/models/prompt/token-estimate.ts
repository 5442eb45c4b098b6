import { AIMessage, type BaseMessage } from "@langchain/core/messages";
import { LRUCache } from "lru-cache";
import { digestOf } from "../../../../shared/large-values/index.ts";
import { Medium } from "../files/file-blocks.ts";

// No tokenizer is right for every model, so this cuts text roughly as they all do: a short word with the space or the
// sign before it, three digits, a few signs, or one Chinese, Japanese or Korean character.
const PIECE = /[ _.-]?[A-Z]?[a-z]{1,9}| ?[A-Z]{1,3}|\d{1,3}| ?[\u00c0-\u1fff]{1,3}| ?[!-/:-@[-`{-~]{1,3}|\s{1,16}|[^]/g;
const PER_MESSAGE = 4;
const PER_IMAGE = 1_500;
/** Providers send a page's text and a picture of it. */
const PER_PDF_PAGE = 1_500;

const sizes = new WeakMap<BaseMessage, number>();
const pageCounts = new LRUCache<string, number>({ max: 1_000 });

export function tokensInText(text: string): number {
  let count = 0;
  while (PIECE.test(text)) count++;
  return count;
}

/** An estimate of the tokens that a message takes in a prompt. */
export function tokensIn(message: BaseMessage): number {
  const known = sizes.get(message);
  if (known !== undefined) return known;
  const calls = AIMessage.isInstance(message) ? (message.tool_calls ?? []) : [];
  const text = message.text + calls.map(({ name, args }) => `${name} ${JSON.stringify(args)}`).join("");
  const size = PER_MESSAGE + tokensInText(text) + sum(mediaIn(message).map(tokensInMedium));
  sizes.set(message, size);
  return size;
}

export function mediaIn({ content }: BaseMessage): Medium[] {
  return typeof content === "string" ? [] : content.flatMap((block) => Medium.safeParse(block).data ?? []);
}

function tokensInMedium({ type, data }: Medium): number {
  if (type === "image") return PER_IMAGE;
  const digest = digestOf(data);
  const pages = pageCounts.get(digest) ?? pagesOf(data);
  pageCounts.set(digest, pages);
  return PER_PDF_PAGE * pages;
}

function pagesOf(pdf: string): number {
  const pages = Buffer.from(pdf, "base64")
    .toString("latin1")
    .match(/\/Type\s*\/Page\b/g);
  // Some PDFs compress the objects that would say how many pages they have.
  return pages?.length ?? Math.ceil(pdf.length / 50_000);
}

export function sum(numbers: number[]): number {
  return numbers.reduce((total, each) => total + each, 0);
}
