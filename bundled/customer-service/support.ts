import { defineAgent } from "../../sdk/index.ts";
import { whoIsAsking } from "./access.ts";
import { supportRules } from "./offline/support.ts";
import { createTicket, getCustomerHistory, listTickets } from "./ticket-tools.ts";

export const support = defineAgent({
  name: "support",
  description:
    "Helps with account, login, billing and payment problems. Opens support tickets and lists them by priority.",
  examples: [
    "I've been charged twice, please refund immediately!",
    "我被重复扣款了，请马上退款",
    "I need help with my account, customer ID 12345",
    "Show my ticket history",
    "Which of these have open tickets?",
    "List the high priority tickets",
    "Open a ticket: the export is broken",
    "I cannot log in, and resetting the password does not work",
    "Why has my account been locked or put on hold?",
    "My card was rejected when I tried to pay",
    "There is a payment on my statement that I did not make",
    "Someone stole my card, and I see suspicious transactions",
    "I returned a purchase and want my money back",
    "What is this extra fee on my bill?",
    "我的账户需要帮助",
    "登录不了，密码也忘了",
    "查看我的工单记录",
    "账单有问题，付款失败",
  ],
  tags: `support, refund, charge, overcharged, billing, payment, transaction, order, card, declined, fraud, fraudulent, complaint,
    problem, trouble, broken, error,
    password, passcode, login, access, locked, unlock, blocked, freeze, frozen, on hold, a hold,
    工单, 退款, 扣款, 扣费, 账单, 登录, 密码, 投诉`.split(/,\s+/),
  tools: [createTicket, listTickets, getCustomerHistory],
  handoffs: ["router"],
  instructions: ({ metadata, handedOver }) => `You are customer support. The customers are sample data; say so.
${whoIsAsking(metadata)}
${
  handedOver?.from === "router" && handedOver.note
    ? "The router's note holds what you asked for. Do not hand off again."
    : `To help a customer or open a ticket you need their record, and to report on a group of customers you need the list.
If you were not given it, hand off to router with a note that asks for it, with the id if you know it.`
}
Open one ticket for a problem, and give its number. Wrong charges, fraud and lock-outs are high priority.
You cannot refund anything, so never promise a refund. If asked whether you can handle something, say so, or what you need first.
For many customers call list_tickets once, with all their ids. If a list is one page of more, say that the report is partial.
Answer in the user's language.`,
  offline: supportRules,
});
