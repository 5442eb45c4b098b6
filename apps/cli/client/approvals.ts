import type { Approval, Client } from "../../../sdk/client/index.ts";
import { deciderOf, roleOf } from "../../../sdk/client/schemas.ts";
import { brief, localTime, print, printJson, printPage } from "./print.ts";
import type { ListOptions } from "./tasks.ts";

interface DecideOptions {
  comment?: string;
  json?: boolean;
}

export async function listApprovalsCommand(
  client: Client,
  {
    json,
    task,
    state,
    ...query
  }: ListOptions & { state: Approval["state"] | "all"; task?: string; mayDecide?: boolean },
): Promise<void> {
  const page = await client.approvals({ ...query, taskId: task, state: state === "all" ? undefined : state });
  if (json) return printJson(page);
  printPage(page, state === "all" ? "No approvals." : `No ${state} approvals.`, {
    ID: ({ id }) => id,
    CREATED: ({ createdAt }) => localTime(createdAt),
    STATE: (approval) => (approval.kind === "outcome" ? `${approval.state} (outcome unknown)` : approval.state),
    ...(page.items.some(({ by }) => by) && { FOR: ({ by }: Approval) => roleOf(by) ?? (by ? "its caller" : "") }),
    ...(state !== "pending" && { "DECIDED BY": (approval: Approval) => brief(deciderOf(approval) ?? "") }),
    SUMMARY: ({ summary }) => brief(summary),
    CALL: callOf,
  });
}

/** Never shortened: this is what the approver agrees to. */
export function callOf({ tool, arguments: given, editedArguments }: Approval): string {
  return `${tool} ${JSON.stringify(editedArguments ?? given)}`;
}

export async function approveCommand(
  client: Client,
  id: string,
  { json, result, ...details }: DecideOptions & { arguments?: Record<string, unknown>; result?: { value: unknown } },
): Promise<void> {
  report(await (result === undefined ? client.approve(id, details) : client.resolve(id, result.value, details)), json);
}

export async function rejectCommand(client: Client, id: string, { json, comment }: DecideOptions): Promise<void> {
  report(await client.reject(id, { comment }), json);
}

function report(approval: Approval, json: boolean | undefined): void {
  if (json) printJson(approval);
  else print(`The call is ${approval.state}: ${callOf(approval)}`);
}
