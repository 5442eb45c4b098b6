import { scripted, type Script } from "../../offline/script.ts";
import { getCustomer, listCustomers, updateCustomer } from "../customer-tools.ts";
import { getCustomerHistory } from "../ticket-tools.ts";
import { CHANGE, changesIn } from "./changes.ts";
import { customerIdsIn, customerStatusIn, whichCustomer } from "./which-customer.ts";
import { customerLine, errorsInChinese, partialLines, report, ticketLines } from "./wording.ts";

const MANY = /\b(customers|clients)\b|(所有|全部|列出|哪些|活跃).*客户|客户(列表|名单)/i;
const TICKETS = /\b(tickets?|history)\b|工单|历史/i;
const RECORD = /\b(customer|account|record|profile|details|info\w*|e-?mail|phone|id)\b|客户|资料|信息|账[户号]/i;
const NEGATED = /\b(don't|do not|never|didn't|did not)\s+(\w+ ){0,2}(change|update|set|activate|enable)|不要|别[改把]/i;
const MAX_RECORDS = 5;

export const customerDataRules = scripted((script) => {
  const { text, say, call } = script;
  const ids = customerIdsIn(text);
  if (NEGATED.test(text)) return say("Nothing was changed.", "没有做任何修改。");
  if (MANY.test(text) && ids.length === 0 && !CHANGE.test(text)) return list(script);

  const data = changesIn(script);
  const lines = [];
  if (Object.keys(data).length > 0) {
    const updated = call(updateCustomer, { customer_id: whichCustomer(script), data });
    lines.push(say("The record is updated.", "资料已更新。"), customerLine(say, updated));
  } else if (CHANGE.test(text) || script.answers.some(({ question }) => /yes or no|是\/否/.test(question))) {
    return say(
      "Nothing was changed. I can change a customer's name, email, phone or status.",
      "没有做任何修改。我可以修改客户的姓名、邮箱、电话或状态。",
    );
  }

  if (TICKETS.test(text)) {
    const history = call(getCustomerHistory, { customer_id: whichCustomer(script) });
    lines.push(say("Tickets, newest first:", "工单（从新到旧）："), ...ticketLines(say, history));
  } else if (lines.length === 0 && RECORD.test(text)) {
    const wanted = ids.length > 1 && ids.length <= MAX_RECORDS ? ids : [whichCustomer(script)];
    lines.push(...wanted.map((customer_id) => customerLine(say, call(getCustomer, { customer_id }))));
  }
  return lines.length > 0 ? report(say, lines) : undefined;
}, errorsInChinese);

function list({ text, say, call, handoff }: Script): string {
  if (TICKETS.test(text)) handoff("support", "");
  const { customers, total } = call(listCustomers, { status: customerStatusIn(text) });
  if (total === 0) return report(say, [say("There are no such customers.", "没有符合条件的客户。")]);
  const lines = customers.map((customer) => customerLine(say, customer));
  return report(say, [...lines, ...partialLines(say, customers.length, total)]);
}
