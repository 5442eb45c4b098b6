import type { Kysely } from "kysely";
import type { z } from "zod";
import type { ApprovalBy, Artifact, Metadata, ToolKind } from "./client/schemas.ts";
import type { Http } from "./http.ts";
import type { Knowledge } from "./knowledge.ts";

/** A Postgres database. For a `write` tool, every query is inside the call's transaction, and a `read` tool's cannot write. */
export interface Database {
  /**
   * Runs SQL, with `$1`, `$2` and so on standing for the values.
   *
   * @example
   * const { rows } = await db.query<{ text: string }>("select text from notes where id = $1", [7]);
   */
  query<Row extends object = Record<string, unknown>>(
    text: string,
    values?: readonly unknown[],
  ): Promise<{ rows: Row[]; rowCount: number }>;
  /**
   * The same connection, as a Kysely instance typed with your tables.
   *
   * @example
   * import type { Generated } from "kysely";
   *
   * interface Tables {
   *   notes: { id: Generated<number>; text: string };
   * }
   * const latest = await db.kysely<Tables>().selectFrom("notes").selectAll().orderBy("id", "desc").limit(10).execute();
   */
  kysely<Tables>(): Kysely<Tables>;
}

/** A Postgres database that is not the fleet's, such as the one that your data already lives in. */
export interface OtherDatabase {
  /** The ledger knows the database by this, so keep it when the URL changes. */
  name: string;
  /** Only the tool service needs it. A function is called as that starts. */
  url: string | undefined | (() => string | undefined | Promise<string | undefined>);
  /**
   * Makes the tables and rows of a local database that takes this one's place: in every test, and on local services
   * while `url` is missing. It runs at each start, so it must be safe to repeat. It never runs on the real database.
   */
  standIn?: string | ((db: Database) => Promise<unknown>);
}

/**
 * Declares another Postgres database, for a tool's `database`.
 *
 * @example
 * const billing = defineDatabase({
 *   name: "billing",
 *   url: process.env.BILLING_URL,
 *   standIn: "create table if not exists fees (invoice text, cents integer)",
 * });
 */
export function defineDatabase(database: OtherDatabase): OtherDatabase {
  return database;
}

/** Who is calling. It comes from the task's row, never from a model. */
export interface ToolCaller {
  tenant: string;
  /**
   * Empty, and `taskId` null, when an MCP client calls the tool directly.
   *
   * @example
   * const { customerId } = context.metadata;
   * if (typeof customerId !== "string") throw new ToolError("Nobody is signed in");
   */
  metadata: Metadata;
  taskId: string | null;
  timezone: string;
}

export interface ToolContext extends ToolCaller {
  /**
   * The tool's `database`, or else the fleet's. In a `write` tool, its changes commit together with the call's result.
   *
   * @example
   * await context.db.query("insert into notes (tenant, text) values ($1, $2)", [context.tenant, "Buy milk"]);
   */
  db: Database;
  /**
   * The same database outside the ledger, for writes that may be repeated or lost, such as a `read` tool's cache.
   *
   * @example
   * await context.cacheDb.query("insert into rates values ($1, $2) on conflict do nothing", ["EUR", 1.08]);
   */
  cacheDb: Database;
  /**
   * The URL of the same database for another login, such as one with few rights for SQL that a model wrote.
   *
   * @example
   * import pg from "pg";
   *
   * const reader = new pg.Client(context.loginUrl("report_reader", process.env.READER_PASSWORD ?? ""));
   */
  loginUrl(this: void, user: string, password: string): string;
  /**
   * The tenant's documents. They are always in the fleet's database.
   *
   * @example
   * const found = await context.knowledge.search("refund policy", { limit: 3 });
   */
  knowledge: Knowledge;
  /**
   * Sends requests to URLs that a model or a caller chose, and refuses private addresses.
   *
   * @example
   * const { status, body } = await context.http.send({
   *   url: "https://example.com/prices",
   *   method: "GET",
   *   headers: {},
   *   signal: context.signal,
   *   maxBytes: 100_000,
   * });
   */
  http: Http;
  /**
   * The same on every repeat of this call. Give it to an outside service that accepts one.
   *
   * @example
   * const headers = { "Idempotency-Key": context.idempotencyKey };
   * await fetch("https://bank.example.com/refunds", { method: "POST", headers, body: JSON.stringify({ cents: 4000 }) });
   */
  idempotencyKey: string;
  /**
   * Aborts when the task is canceled or the tool's time is up.
   *
   * @example
   * const reply = await fetch("https://bank.example.com/balance", { signal: context.signal });
   */
  signal: AbortSignal;
}

export interface ApprovalRule<Input> {
  /** Which calls need a person. Without it, all do. */
  when?(input: Input, caller: ToolCaller): boolean;
  /** One line for the approver. */
  summary?(input: Input, caller: ToolCaller): string;
  /** After this long with no decision, the call counts as rejected. Default: 7 days. */
  expiresInMs?: number;
  /** Who decides: those who hold a role, or the task's own caller. Default: anybody with the scope `approve`. */
  by?: ApprovalBy;
  /** The fields of the input that they may change. Default: none if the rule has `by`, and otherwise all. */
  editable?: readonly string[];
  /** If it is still undecided after this long, the webhook `approval.reminder` is posted, once. */
  remindAfterMs?: number;
}

export interface Tool<Input extends z.ZodObject = z.ZodObject, Output extends z.ZodObject = z.ZodObject> {
  name: string;
  description: string;
  /**
   * - `read` may run again, and cannot write through `db`.
   * - `write` changes its database through `db`, exactly once.
   * - `external` acts anywhere else. Unless it returns or throws a `ToolError`, its outcome is unknown, and a person decides.
   */
  kind: ToolKind;
  /** Where `db` leads. Default: the fleet's own database. */
  database?: OtherDatabase;
  /** For an `external` tool: repeating a call under the same `idempotencyKey` is harmless, so no person is asked. */
  idempotent?: boolean | { when(input: z.output<Input>): boolean };
  input: Input;
  output: Output;
  /**
   * Holds every call, or those that the rule picks, until a person approves it.
   *
   * @example
   * const guarded = defineTool({
   *   ...refund,
   *   approval: { when: ({ cents }) => cents > 5000, summary: ({ orderId }) => `Refund order ${orderId}` },
   * });
   */
  approval?: boolean | ApprovalRule<z.output<Input>>;
  /** Attaches something made from a result, such as a chart, to the task that called the tool. */
  artifact?(output: z.output<Output>): Artifact | undefined;
  /** Default: `TASKFLEET_TOOL_TIMEOUT_MS`. */
  timeoutMs?: number;
  /**
   * The most calls that run at once, over the whole fleet. A task whose call must wait holds no worker.
   *
   * @example
   * const gentle = defineTool({ ...refund, concurrency: 5, rateLimit: { max: 100, perMs: 60_000 } });
   */
  concurrency?: number;
  /** The most calls that start within any `perMs`, over the whole fleet. */
  rateLimit?: { max: number; perMs: number };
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
