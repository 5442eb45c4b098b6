import { TaskError } from "../../sdk/index.ts";
import { sizeOf, type Size } from "./size-of.ts";

// All that a run can produce has its limit here, and its line in the table of docs/agents.md.

const KIB = 1024;
const MIB = 1024 * KIB;
const NEWLINE = 0x0a;

export interface Limit {
  /** The subject of the refusal's sentence. */
  what: string;
  bytes: number;
  /** If it is set, `bytes` is for what is no file, and this is for the whole. */
  withFiles?: number;
  /** How many there may be, and what they are called. */
  count?: [number, string];
  advice?: string;
}

const AS_ARTIFACT = "Send long content with ctx.artifact()";
const IN_PARTS = "Map a part of the list at a time, each under its own { key }";
const BY_TOOL = "Have each child store what is large with a tool, and answer with its name";

export const LIMITS = {
  answer: { what: "An answer, with all that was streamed and then replaced,", bytes: 4 * MIB, advice: AS_ARTIFACT },
  data: { what: "The data that an agent returns", bytes: 1 * MIB, advice: AS_ARTIFACT },
  artifact: { what: "An artifact", bytes: 36 * MIB },
  artifacts: { what: "The artifacts of a task", bytes: 128 * MIB, count: [10_000, "artifacts"] },
  thought: { what: "A thought", bytes: 4 * MIB, advice: AS_ARTIFACT },
  progress: { what: "What a graph gives to its writer", bytes: 4 * MIB, advice: AS_ARTIFACT },
  events: { what: "The thoughts and tool calls of a run", bytes: 128 * MIB, count: [100_000, "events"] },
  toolArguments: { what: "A tool's arguments", bytes: 4 * MIB },
  step: { what: "A step's value", bytes: 36 * MIB },
  round: { what: "The results of the calls in one reply", bytes: 128 * MIB, withFiles: 512 * MIB },
  results: { what: "The steps and calls of a run", bytes: 1024 * MIB, count: [100_000, "results"] },
  channel: { what: "A channel of a graph's state, or an update to one,", bytes: 32 * MIB, withFiles: 512 * MIB },
  storeAddress: { what: "An item's namespace and key", bytes: 2 * KIB },
  storeValue: { what: "A value in the store", bytes: 8 * MIB },
  storeSearch: { what: "The items that a search gives", bytes: 64 * MIB, advice: "Give it a lower limit" },
  // The store loads these two with every change to their task's tree.
  question: { what: "A question with its data", bytes: 256 * KIB, advice: AS_ARTIFACT },
  handoff: { what: "A handoff's note and the task's answers, without their files,", bytes: 256 * KIB },
  signalSchema: { what: "The schema of a signal, as JSON Schema,", bytes: 64 * KIB },
  childInput: { what: "A request to another agent", bytes: 8 * MIB, withFiles: 64 * MIB },
  mapRequests: { what: "A map", bytes: 32 * MIB, withFiles: 128 * MIB, count: [20_000, "requests"], advice: IN_PARTS },
  mapResults: { what: "The results of a map, with their artifacts,", bytes: 128 * MIB, advice: BY_TOOL },
  reply: { what: "The model's reply, with its reasoning and calls,", bytes: 4 * MIB, count: [500_000, "chunks"] },
  replyCalls: { what: "The model's reply", bytes: Infinity, count: [500, "tool calls"] },
  modelEvent: { what: "The model's response, in one event,", bytes: 16 * MIB },
  modelResponse: { what: "The model's response", bytes: 256 * MIB },
  remoteResponse: { what: "A remote agent's response", bytes: 64 * MIB },
} satisfies Record<string, Limit>;

const ERROR_MESSAGE_LENGTH = 64 * KIB;

/** An error is stored with the call that threw it. Refusing a long one would only lose it. */
export function clipMessage(message: string): string {
  return message.length > ERROR_MESSAGE_LENGTH ? message.slice(0, ERROR_MESSAGE_LENGTH).toWellFormed() : message;
}

/** Another attempt would only meet the limit again, so this ends the task. */
export class TooLarge extends TaskError {
  constructor({ what, advice }: Limit, most: string) {
    super(`${what} may have at most ${most}${advice ? `. ${advice}` : ""}`, { code: "too_large" });
  }
}

/** Gives the size of a value that is within its limit. It looks at no more of a value than the limit allows. */
export function checkSize(limit: Limit, value: unknown, known?: WeakMap<object, Size>): number {
  const { bytes, withFiles } = limit;
  const { total, files } = sizeOf(value, bytes, known);
  checkBytes(limit, withFiles === undefined ? total : total - files);
  if (withFiles !== undefined && total > withFiles) throw new TooLarge(limit, `${inWords(withFiles)} with its files`);
  return total;
}

export function checkBytes(limit: Limit, bytes: number): void {
  if (bytes > limit.bytes) throw new TooLarge(limit, inWords(limit.bytes) + (limit.withFiles ? " besides files" : ""));
}

export function checkCount(limit: Limit, count: number): void {
  const [most = Infinity, things = ""] = limit.count ?? [];
  if (count > most) throw new TooLarge(limit, `${most.toLocaleString("en")} ${things}`);
}

/** A limit on a total. What it refuses is not counted. */
export class Allowance {
  readonly #limit: Limit;
  #bytes: number;
  #count: number;

  /** `spent` has the sizes of what is there already. */
  constructor(limit: Limit, spent: number[] = []) {
    this.#limit = limit;
    this.#bytes = spent.reduce((sum, bytes) => sum + bytes, 0);
    this.#count = spent.length;
  }

  spend(bytes: number): void {
    checkBytes(this.#limit, this.#bytes + bytes);
    checkCount(this.#limit, this.#count + 1);
    this.#bytes += bytes;
    this.#count++;
  }
}

/** Of undici's `fetch` or of Node's, whose types differ. */
interface Body {
  getReader(): { read(): Promise<{ value?: unknown }>; cancel(reason?: unknown): Promise<void> };
}

/** The same body, which fails and hangs up once it is over `whole`, or has a line that is over `line`. */
export function limitedBody(body: Body | null, whole: Limit, line = whole): ReadableStream<Uint8Array> | null {
  if (!body) return null;
  const reader = body.getReader();
  const allowance = new Allowance(whole);
  let inLine = 0;
  return new ReadableStream({
    async pull(stream) {
      const { value: bytes } = await reader.read();
      if (!(bytes instanceof Uint8Array)) return stream.close();
      const lineEnd = bytes.lastIndexOf(NEWLINE);
      inLine = lineEnd < 0 ? inLine + bytes.length : bytes.length - lineEnd;
      try {
        allowance.spend(bytes.length);
        checkBytes(line, inLine);
      } catch (error) {
        await reader.cancel(error);
        throw error;
      }
      stream.enqueue(bytes);
    },
    cancel: (reason) => reader.cancel(reason),
  });
}

function inWords(bytes: number): string {
  return bytes < MIB ? `${bytes / KIB} KiB` : `${bytes / MIB} MiB`;
}
