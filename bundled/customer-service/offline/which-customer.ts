import type { Script } from "../../offline/script.ts";
import { ownCustomer } from "../access.ts";
import type { Customer } from "../customer-tools.ts";

export const EMAIL = /[\w.+'-]+@[\w-]+(?:\.[\w-]+)+/g;
const LABEL = String.raw`(?:\b(?:customers?|clients?|account|user|ids?)|客户|用户|账户|账号|编号)(?:[\s:#]|id|number|no\.|is|号|是|为)*`;
const NUMBER = String.raw`\d+(?![\d@]|[.-]\d|\s*(?:times|days?|weeks?|months?|hours?|dollars|[次天元个]))`;
const IDS = new RegExp(
  String.raw`${LABEL}(${NUMBER}(?:\s*(?:,|and|和|、)\s*${NUMBER})*)|(\d+)\s*号?(?:客户|用户)`,
  "gi",
);

const OTHER_ID =
  /(?:\b(?:order|ticket|booking|invoice|transaction|payment|case)s? ids?|(?:订单|工单|交易|发票) ?(?:id|编号))/gi;

export function customerIdsIn(text: string): number[] {
  const lists = [...text.replaceAll(EMAIL, " ").replaceAll(OTHER_ID, "_").matchAll(IDS)].map(
    (match) => match[1] ?? match[2] ?? "",
  );
  return [...new Set(lists.flatMap((list) => list.match(/\d+/g) ?? []).map(Number))];
}

/** The ids of the records in another agent's answer. */
export function recordsIn(findings: string[]): number[] {
  return findings.flatMap((text) => [...text.matchAll(/^(?:Customer|客户) (\d+):/gm)].map(([, id]) => Number(id)));
}

export function customerStatusIn(text: string): Customer["status"] | undefined {
  if (/\b(disabled|inactive|deactivated|not active)\b|停用|禁用|[不非]活跃/i.test(text)) return "disabled";
  return /\b(active|enabled)\b|活跃|正常|有效/i.test(text) ? "active" : undefined;
}

/** The customer that the request names, else the caller, else the last one named. Undefined if it is not just one. */
export function knownCustomer({ text, metadata, findings, saidBefore }: Script): number | undefined {
  const own = ownCustomer(metadata);
  const sources = [customerIdsIn(text), own ? [own] : [], recordsIn(findings), ...saidBefore.map(customerIdsIn)];
  return only(sources.find((ids) => ids.length > 0) ?? []);
}

export function whichCustomer(script: Script): number {
  const question = script.say("What is the customer ID?", "请问客户 ID 是多少？");
  const read = (answer: string) => only(customerIdsIn(answer)) ?? only((answer.match(/\d+/g) ?? []).map(Number));
  return knownCustomer(script) ?? script.ask(question, read);
}

function only(ids: number[]): number | undefined {
  return ids.length === 1 ? ids[0] : undefined;
}
