import { DatabaseUnavailable } from "../../shared/db/postgres.ts";
import type { CallReply } from "../../shared/tools/call-protocol.ts";
import { CUT_OFF, NoReply, type Call, type ToolHost } from "./call.ts";
import { runTool, timedOut, type Admitted } from "./run-tool.ts";
import { pooledDatabase } from "./tool-database.ts";

/** A read may run again, so it has no place in the ledger. */
export async function readCall(host: ToolHost, call: Call, admitted: Admitted): Promise<CallReply> {
  const database = pooledDatabase(host.toolDb);
  const end = await runTool(host, call, admitted, database.open);
  const outage = database.close();
  if (end === "aborted") return CUT_OFF;
  if (end === "timeout") return timedOut(host, call);
  if (end instanceof NoReply) return { status: "later", message: end.message };
  if (outage && end.status === "error") throw new DatabaseUnavailable(outage);
  return end;
}
