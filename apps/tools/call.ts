import type { Http, Tool, ToolCaller } from "../../sdk/index.ts";
import type { Pool } from "../../shared/db/postgres.ts";
import type { Settings } from "../../shared/settings/settings.ts";
import type { Log } from "../../shared/telemetry/log.ts";
import type { CallOutcome, CallReply } from "../../shared/tools/call-protocol.ts";

/** What every call in one tool service shares. */
export interface ToolHost extends Pick<Settings, "databaseUrl" | "embeddings"> {
  /** For the ledger's own statements. */
  db: Pool;
  /** For the tools' statements. */
  toolDb: Pool;
  http: Http;
  log: Log;
  leaseMs: number;
  timeoutMs: number;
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
  run: { taskId: string; rootId: string; lease: number; traceId: string } | null;
  /** Aborts when nobody can use the outcome any longer. */
  signal: AbortSignal;
}

/** Thrown by a mounted tool whose server gave no answer. Unless it was `sent`, the call can have had no effect. */
export class NoReply extends Error {
  readonly sent: boolean;

  constructor(message: string, { sent }: { sent: boolean }) {
    super(message);
    this.sent = sent;
  }
}

export function failed(code: string, message: string): CallOutcome {
  return { status: "error", code, message };
}

export function diverged({ tool, key }: Call): CallReply {
  const message =
    `The call "${key}" was made before with another tool or other arguments than ${tool.name} has now. ` +
    "Put what can change between runs inside ctx.step()";
  return { status: "halt", code: "replay_diverged", message };
}

export const LEASE_LOST: CallReply = { status: "halt", code: "lease_lost", message: "The lease no longer stands" };
export const CUT_OFF: CallReply = { status: "later", message: "The call was cut off" };
