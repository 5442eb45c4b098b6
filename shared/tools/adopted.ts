import { z } from "zod";
import type { Tool } from "../../sdk/index.ts";
import type { Adoption } from "./call-protocol.ts";

/**
 * The MCP name of every call to an adopted tool. No tool of a config can have it, so a tool service of an earlier release
 * cannot take the call for one to its own tool of the same name.
 */
export const ADOPTED_TOOL = "taskfleet/adopted";

/** The most JSON that the ledger keeps of one result. */
export const MAX_OUTPUT_BYTES = 1024 * 1024;

const AnyObject = z.record(z.string(), z.unknown());
const Unchecked = z.looseObject({});

export function isJsonObject(value: unknown): value is Record<string, unknown> {
  return AnyObject.safeParse(value).success;
}

/** An adopted tool as the gate and the ledger see it. Only its worker has its schema and its code. */
export function standInFor({ name, kind, idempotent, approval }: Adoption): Tool {
  return {
    name,
    description: "",
    kind,
    idempotent,
    approval: approval && { summary: () => approval.summary, expiresInMs: approval.expiresInMs },
    input: Unchecked,
    output: Unchecked,
    run() {
      throw new Error(`The adopted tool ${name} runs only in a worker`);
    },
  };
}
