import { defineAgent, defineConfig } from "../../sdk/index.ts";
import { routerConfig } from "../router/index.ts";
import { whoIsAsking } from "./access.ts";
import { getCustomer, listCustomers, updateCustomer } from "./customer-tools.ts";
import { customerDataRules } from "./offline/customer-data.ts";
import { supportRules } from "./offline/support.ts";
import { migrations, sampleData } from "./tables.ts";
import { createTicket, getCustomerHistory, listTickets } from "./ticket-tools.ts";

export const customerData = defineAgent({
  name: "customer-data",
  description: "Looks up and lists customers, changes their name, email or phone, and closes or reopens an account.",
  examples: [
    "Get customer information for ID 1",
    "获取ID 1的客户信息",
    "Update my email to new@email.com",
    "List all active customers",
    "把我的电话改成 555-0199",
    "Please deactivate my account for good",
    "Get my customer record",
    "Show the profile of customer 2",
    "Who is customer 4?",
    "Change the name on my account",
    "We moved house, so my address and contact details need updating",
    "Correct the personal information that you hold on me",
    "Cancel my account and remove my data",
    "I am leaving, so close or delete this account",
    "列出所有活跃客户",
    "查看我的客户资料",
    "修改我的邮箱地址",
    "注销我的账户",
  ],
  tags: `customer, profile, details, personal, address, edit, modify, delete, terminate, deactivate, close account, shut down,
    客户, 资料, 邮箱, 注销`.split(/,\s+/),
  tools: [getCustomer, listCustomers, updateCustomer, getCustomerHistory],
  handoffs: ["support"],
  instructions: ({ metadata }) => `You read and update customer records, which are sample data; say so.
${whoIsAsking(metadata)} If you lack the id or a new value, ask with ask_user.
Change only what the user asked to change, and do that before you read anything. Confirm before you disable an account.
Give each customer as "Customer <id>: name, email, phone, status". If a list is one page of more, say that it is partial.
Hand a report on many customers' tickets to support. Answer in the user's language.`,
  offline: customerDataRules,
});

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

export const customerServiceConfig = defineConfig({
  agents: [customerData, support],
  migrations,
  sampleData,
  include: [routerConfig],
});
