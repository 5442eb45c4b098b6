import { defineAgent } from "../../sdk/index.ts";
import { whoIsAsking } from "./access.ts";
import { getCustomer, listCustomers, updateCustomer } from "./customer-tools.ts";
import { customerDataRules } from "./offline/customer-data.ts";
import { getCustomerHistory } from "./ticket-tools.ts";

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
