import { DatabaseUnavailable } from "../../../shared/db/index.ts";
import type { CallReply } from "../../../shared/tools/index.ts";
import { CUT_OFF, type Admitted, type Call, type ToolHost } from "../call.ts";
import { runTool } from "./run-tool.ts";
import { toolDatabase } from "./tool-database.ts";

/** A read may run again, so it has no place in the ledger. */
export async function readCall(host: ToolHost, call: Call, admitted: Admitted): Promise<CallReply> {
  const database = toolDatabase(host, call);
  const { how, outcome } = await runTool(host, call, admitted, database);
  if (how === "aborted") return CUT_OFF;
  if (database.outage && outcome.status === "error") throw new DatabaseUnavailable(database.outage);
  return outcome;
}
