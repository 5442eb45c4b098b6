import type { Http, Tool, ToolCaller } from "../../sdk/index.ts";
import type { Pool } from "../../shared/db/index.ts";
import type { CountedCall, Unfinished } from "../../shared/ledger/index.ts";
import type { Log } from "../../shared/log.ts";
import type { Settings } from "../../shared/settings/index.ts";
import type { CallingTask, TaskRef, TaskStore } from "../../shared/tasks/index.ts";
import {
  declaredTerms,
  type AdoptedTry,
  type CallMeta,
  type CallOutcome,
  type CallReply,
  type RuleTerms,
} from "../../shared/tools/index.ts";
import type { OpenDatabase } from "./connections/other-databases.ts";
import type { ToolPool } from "./connections/tool-pool.ts";

/** What every call in one tool service shares. */
export interface ToolHost extends Pick<Settings, "embeddings"> {
  /** For the ledger's own statements. */
  db: Pool;
  /** The calls that arrive together share one statement. */
  callingTasks: { load(call: CallMeta): Promise<CallingTask | null> };
  /** For approvals. */
  store: TaskStore;
  /** For the tools' statements in the fleet's database. */
  toolPool: ToolPool;
  /** The other databases that tools name. */
  databases: Map<string, OpenDatabase>;
  crashGuard: CrashGuard;
  withPlace: WithPlace;
  http: Http;
  log: Log;
  leaseMs: number;
  timeoutMs: number;
}

/** Runs a call that may be a repeat of one that killed a tool service. */
export type CrashGuard = (
  call: CountedCall & { tool: string; unfinished: Unfinished | null },
  run: () => Promise<CallReply>,
) => Promise<CallReply>;

/** Runs one attempt at a call if the tool's limits allow it, and otherwise says that the tool is busy. */
export type WithPlace = (call: Call, work: (call: Call) => Promise<CallReply>) => Promise<CallReply>;

/** An attempt's leave to run the code of a tool that has limits. */
export interface Place {
  /** False if this process has frozen, or lost Postgres, for so long that another call may have been given it. */
  stands(): boolean;
  /** The code has begun. It keeps the place until it ends, even if the call has timed out or been canceled by then. */
  runs(code: Promise<unknown>): void;
  /** The attempt is over. It never rejects, and may be repeated. */
  leave(): Promise<void>;
}

/** One call, with its place in the ledger. */
export interface Call {
  tool: Tool;
  /** As the caller gave them. */
  arguments: Record<string, unknown>;
  /** Of the tool's name and `arguments`. */
  fingerprint: string;
  caller: ToolCaller;
  scope: string;
  key: string;
  /** Null for a direct call. */
  run: ({ task: TaskRef; lease: number; traceId: string } & Pick<CallMeta, "turn" | "reviews">) | null;
  place?: Place;
  /** Set if the tool is a graph's own, whose code its worker runs. */
  adopted?: AdoptedTry;
  /** Aborts when nobody can use the outcome any longer. Its reason is shown as the cause of an unknown outcome. */
  signal: AbortSignal;
}

/** A call that may run: its parsed input, and what a person did to it. */
export interface Admitted {
  input: Record<string, unknown>;
  review: Pick<CallOutcome, "editedArguments" | "comment">;
  idempotent: boolean;
}

export type Failed = Extract<CallOutcome, { status: "error" }>;
export type Later = Extract<CallReply, { status: "later" }>;

/** Thrown by a mounted tool whose server acted, and gave a result that cannot be passed on. */
export class UnusableResult extends Error {}

/** Undefined for a tool that uses the fleet's own. */
export function otherDatabaseOf({ databases }: ToolHost, { tool }: Call): OpenDatabase | undefined {
  const other = tool.database && databases.get(tool.database.name);
  if (tool.database && !other) throw new Error(`The database "${tool.database.name}" was not opened`);
  return other;
}

/** As the tool's rule declares them, whether or not it holds this call. */
export function termsOf({ tool, adopted }: Call): RuleTerms {
  return adopted?.terms ?? declaredTerms(tool.approval);
}

export function failed(code: string, message: string): Failed {
  return { status: "error", code, message };
}

/** The call's key already belongs to another call. */
export function diverged({ tool, key, run }: Call): CallReply {
  if (!run) return failed("idempotency_conflict", "This idempotency key was already used for a different call");
  const message =
    `The call "${key}" was made before with another tool or other arguments than ${tool.name} has now. ` +
    "Put what can change between runs inside ctx.step()";
  return { status: "halt", code: "replay_diverged", message };
}

export const LEASE_LOST: CallReply = { status: "halt", code: "lease_lost", message: "The lease no longer stands" };
export const NOT_BEGUN: CallReply = {
  status: "later",
  message: "The call got no database connection in time, and has not begun",
};
export const CUT_OFF: CallReply = { status: "later", message: "The call was cut off" };
