import type { Kysely } from "kysely";
import type { z } from "zod";
import type { Artifact, Metadata, ToolKind } from "./client/schemas.ts";
import type { Http } from "./http.ts";
import type { Knowledge } from "./knowledge.ts";

/** The fleet's Postgres database. For a `write` tool, every query is inside the ledger's transaction, and a `read` tool's cannot write. */
export interface Database {
  query<Row extends object = Record<string, unknown>>(
    text: string,
    values?: readonly unknown[],
  ): Promise<{ rows: Row[]; rowCount: number }>;
  /** The same connection, as a Kysely instance typed with your tables. */
  kysely<Tables>(): Kysely<Tables>;
}

/** Who is calling. It comes from the task's row, never from a model. */
export interface ToolCaller {
  tenant: string;
  /** Empty, and `taskId` null, when an MCP client calls the tool directly. */
  metadata: Metadata;
  taskId: string | null;
  timezone: string;
}

export interface ToolContext extends ToolCaller {
  db: Database;
  /** The same database outside the ledger, for writes that may be repeated or lost, such as a `read` tool's cache. */
  cacheDb: Database;
  /** The URL of the same database for another login, such as one with few rights for SQL that a model wrote. */
  loginUrl(this: void, user: string, password: string): string;
  /** The tenant's documents. */
  knowledge: Knowledge;
  /** Sends requests to URLs that a model or a caller chose, and refuses private addresses. */
  http: Http;
  /** The same on every repeat of this call. Give it to an outside service that accepts one. */
  idempotencyKey: string;
  /** Aborts when the task is canceled or the tool's time is up. */
  signal: AbortSignal;
}

export interface ApprovalRule<Input> {
  /** Which calls need a person. Without it, all do. */
  when?(input: Input, caller: ToolCaller): boolean;
  /** One line for the approver. */
  summary?(input: Input, caller: ToolCaller): string;
  /** After this long with no decision, the call counts as rejected. Default: 7 days. */
  expiresInMs?: number;
}

export interface Tool<Input extends z.ZodObject = z.ZodObject, Output extends z.ZodObject = z.ZodObject> {
  name: string;
  description: string;
  /**
   * - `read` may run again, and cannot write through `db`.
   * - `write` changes the fleet's database through `db`, exactly once.
   * - `external` acts anywhere else. Unless it returns or throws a `ToolError`, its outcome is unknown, and a person decides.
   */
  kind: ToolKind;
  /** For an `external` tool: repeating a call under the same `idempotencyKey` is harmless, so no person is asked. */
  idempotent?: boolean | { when(input: z.output<Input>): boolean };
  input: Input;
  output: Output;
  approval?: boolean | ApprovalRule<z.output<Input>>;
  /** Attaches something made from a result, such as a chart, to the task that called the tool. */
  artifact?(output: z.output<Output>): Artifact | undefined;
  /** Default: `TASKFLEET_TOOL_TIMEOUT_MS`. */
  timeoutMs?: number;
  run(input: z.output<Input>, context: ToolContext): z.input<Output> | Promise<z.input<Output>>;
}

/**
 * Declares a tool. It runs in the tool service, and agents reach it over MCP.
 *
 * @example
 * const addNote = defineTool({
 *   name: "add_note",
 *   description: "Save a note",
 *   kind: "write",
 *   input: z.object({ text: z.string() }),
 *   output: z.object({ saved: z.number() }),
 *   run: async ({ text }, { db }) => ({ saved: (await db.query("insert into notes values ($1)", [text])).rowCount }),
 * });
 */
export function defineTool<Input extends z.ZodObject, Output extends z.ZodObject>(
  tool: Tool<Input, Output>,
): Tool<Input, Output> {
  return tool;
}
