import type { CallReply } from "../../../shared/tools/index.ts";
import { CUT_OFF, type Admitted, type Call, type ToolHost } from "../call.ts";
import { runTool } from "./run-tool.ts";
import { inTurn, toolDatabase } from "./tool-database.ts";

/** A read may run again, so it has no place in the ledger. */
export function readCall(host: ToolHost, call: Call, admitted: Admitted): Promise<CallReply> {
  return inTurn(host, call, async (connections) => {
    const database = toolDatabase(host, call, connections);
    const { how, outcome } = await runTool(host, call, admitted, database);
    if (how === "aborted") return CUT_OFF;
    if (database.outage && outcome.status === "error") throw database.outage;
    return outcome;
  });
}
