import { scripted, type Script } from "../../offline/script.ts";
import { createTicket, getCustomerHistory, listTickets, type Ticket } from "../ticket-tools.ts";
import { customerIdsIn, customerStatusIn, knownCustomer, recordsIn, whichCustomer } from "./which-customer.ts";
import { customerLine, errorsInChinese, PARTIAL, report, ticketLines, word } from "./wording.ts";

const CAN_YOU = /\b(can|do) you (handle|deal with)\b|\bwhat can you do\b|能不?能?处理|能做什么/i;
const NEW_TICKET =
  /\b(open|create|file|raise|submit|log) (a|an|new)\b[\w -]*\bticket\b|(创建|新建|提交|[开建提]一?[个张]).*工单/i;
const TICKETS = /\btickets?\b|工单/i;
const MINE = /\b(my|i|his|her|their)\b|我的|我有/i;
const SERIOUS =
  /charge|\bbilled\b|refund|money back|fraud|stol|suspicious|locked|blocked|frozen|扣[款费了]|收费|退款|退钱|盗|冻结|锁/i;
const PROBLEM =
  /can(no|')?t|unable|n[o']t work|broken|error|fail|crash|declined|rejected|wrong|forg[eo]t|password|payment|\bfees?\b|transaction|complain|无法|不了|失败|错误|故障|忘|投诉|账单/i;
const URGENT = /urgent|immediately|asap|right now|紧急|立[即刻]|马上/i;
const HELP = /\b(help|support|assist\w*|problem|issue|trouble|account)\b|帮|问题|账[户号]/i;

export const supportRules = scripted((script) => {
  const { text, say, call } = script;
  if (CAN_YOU.test(text)) {
    return say(
      "I can open and list tickets for account, login and billing problems, but cannot refund. I need the customer ID first.",
      "我可以为账户、登录和账单问题创建和查询工单，但不能退款。需要先知道客户 ID。",
    );
  }
  if (TICKETS.test(text) && !NEW_TICKET.test(text)) return report(say, tickets(script));

  const isProblem = [NEW_TICKET, SERIOUS, PROBLEM].some((kind) => kind.test(text));
  if (!isProblem && !HELP.test(text)) return undefined;
  const known = knownCustomer(script);
  const [english, chinese] = known
    ? [`the record of customer ${known}`, `客户 ${known} `]
    : ["my customer record", "我"];
  const [customer_id] = recordsFromRouter(script, say(`Get ${english}`, `获取${chinese}的客户资料`));
  if (customer_id === undefined) return script.findings.at(-1);

  if (isProblem) {
    const priority = priorityIn(text) ?? (SERIOUS.test(text) || URGENT.test(text) ? "high" : "medium");
    const { id, customer_name } = call(createTicket, { customer_id, issue: text, priority });
    return report(say, [
      say(
        `I opened ticket #${id} for ${customer_name}, with ${priority} priority. The support team will review it.`,
        `已为 ${customer_name} 创建工单 #${id}（${word(say, priority)}优先级），客服团队会进行核查。`,
      ),
    ]);
  }
  const history = call(getCustomerHistory, { customer_id });
  return report(say, [
    say(`Hello ${history.customer.name}, I have your account.`, `${history.customer.name}，您好，已找到您的账户。`),
    customerLine(say, history.customer),
    ...(history.total > 0 ? ticketLines(say, history) : []),
    say("Tell me what is wrong, and I will open a ticket.", "请描述遇到的问题，我来为您创建工单。"),
  ]);
}, errorsInChinese);

/**
 * Support has no tool to look a customer up. It hands the task to the router with a note of what it needs, and the
 * router hands it back with the findings.
 */
function recordsFromRouter({ findings, handoff }: Script, need: string): number[] {
  return findings.length > 0 ? recordsIn(findings) : handoff("router", need);
}

function tickets(script: Script): string[] {
  const { text, say, call, findings } = script;
  const filter = { status: ticketStatusIn(text), priority: priorityIn(text) };
  const named = customerIdsIn(text);
  const group = named.length === 0 ? customerStatusIn(text) : undefined;
  if (group && /customers|clients|客户/i.test(text)) {
    const customer_ids = recordsFromRouter(
      script,
      say(`List all ${group} customers`, `列出所有${word(say, group)}的客户`),
    );
    const caveat = say(
      "This report is partial: it covers only the first customers.",
      "此报告不完整：只包含前一部分客户。",
    );
    const lines = ticketLines(say, call(listTickets, { customer_ids, ...filter }));
    return findings.some((finding) => PARTIAL.test(finding)) ? [...lines, caveat] : lines;
  }
  if (named.length > 1) return ticketLines(say, call(listTickets, { customer_ids: named, ...filter }));
  const ofOne = named.length === 1 || MINE.test(text) || /history|历史|记录/i.test(text);
  if (!ofOne) return ticketLines(say, call(listTickets, filter));

  const customer_id = whichCustomer(script);
  const history = call(getCustomerHistory, { customer_id });
  if (filter.status ?? filter.priority)
    return ticketLines(say, call(listTickets, { customer_ids: [customer_id], ...filter }));
  return [say("Tickets, newest first:", "工单（从新到旧）："), ...ticketLines(say, history)];
}

function priorityIn(text: string): Ticket["priority"] | undefined {
  const priorities = ["high", "medium", "low"] as const;
  return priorities.find((each, index) =>
    new RegExp(`\\b${each}[ -]priority|priority\\W+${each}|${"高中低"[index]}优先`, "i").test(text),
  );
}

function ticketStatusIn(text: string): Ticket["status"] | undefined {
  if (/\b(open|unresolved|outstanding)\b|未[解结关处完]|待处理|开放|打开/i.test(text)) return "open";
  if (/\bin.progress\b|处理中/i.test(text)) return "in_progress";
  return /\b(resolved|closed)\b|已[解关]/i.test(text) ? "resolved" : undefined;
}
