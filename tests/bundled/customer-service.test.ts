import { afterAll, beforeEach, describe, expect, test } from "vitest";
import { sampleData } from "../../bundled/customer-service/tables.ts";
import { startScriptedOpenAi } from "../support/scripted-openai.ts";
import { call, inTurn, lastResult, route, routeTo, scenarioOf, startBundledFleet } from "./bundled-fleet.ts";

const model = await startScriptedOpenAi();
// One slot each, so every delegation here also shows that a waiting parent holds none.
const [offline, hosted] = await Promise.all([
  startBundledFleet({ concurrency: 1 }),
  startBundledFleet({ concurrency: 1, model }),
]);
afterAll(() => Promise.all([offline.stop(), hosted.stop(), model.stop()]));

const reset = async (fleet) => {
  await fleet.query("delete from taskfleet_sample.tickets; delete from taskfleet_sample.customers");
  await sampleData({ query: fleet.query });
};
const newTickets = (fleet) =>
  fleet.query("select id, customer_id, priority, status from taskfleet_sample.tickets where id > 100");
const customer = async (fleet, id) =>
  (await fleet.query("select * from taskfleet_sample.customers where id = $1", [id]))[0];
const ticketIds = (text) => [...text.matchAll(/#(\d+)/g)].map(([, id]) => Number(id));

const negotiation = [
  "router hands to support",
  "support hands to router",
  "router delegates to customer-data",
  "customer-data calls get_customer",
  "router hands to support",
];
const report = [
  "router delegates to customer-data",
  "customer-data calls list_customers",
  "router delegates to support",
  "support calls list_tickets",
];

describe("offline", () => {
  const { ask, answer, steps } = offline;
  beforeEach(() => reset(offline));

  test.each([
    ["Get customer information for ID 1", /Alice Johnson, alice@example.com, 555-0101, active.*Sample data/s],
    ["获取ID 1的客户信息", /Alice Johnson，alice@example.com.*示例数据/s],
    ["look up customer #2 for me", /Bob Smith/],
    ["查一下４号客户的资料", /David Chen/],
    ["Show the details of customer 777", /no customer with the ID 777/],
    ["查询客户 99999999999 的信息", /没有这个 ID 的客户/],
  ])("%s", async (text, reply) => {
    const task = await ask(text);
    expect(task).toMatchObject({ state: "completed", agent: "customer-data", text: expect.stringMatching(reply) });
    expect(scenarioOf(task)).toBe("Task Allocation");
  });

  test.each([
    ["I need help with my account, customer ID 12345", /Priya Patel/],
    ["Customer 2 here, I could use some help with a problem", /Bob Smith.*Payment method declined/s],
    ["我的账户需要帮助，客户编号是5", /Eva Martinez，您好/],
  ])("%s", async (text, reply) => {
    const task = await ask(text);
    expect(task).toMatchObject({ state: "completed", agent: "support", text: expect.stringMatching(reply) });
    expect(await steps(task)).toEqual(expect.arrayContaining(negotiation));
    expect(await newTickets(offline)).toEqual([]);
  });

  test.each([
    ["I've been charged twice, please refund immediately!", { customerId: 1 }, 1],
    ["You billed me two times for one order and I want my money back. Customer ID 4", {}, 4],
    ["我被重复扣款了，请退款", { customerId: "5" }, 5],
  ])("%s", async (text, metadata, customer_id) => {
    const task = await ask(text, { metadata });
    const tickets = await newTickets(offline);
    expect(tickets).toMatchObject([{ customer_id, priority: "high", status: "open" }]);
    expect(ticketIds(task.text)).toEqual([tickets[0].id]);
    expect(task.text).not.toMatch(/refund|退款/);
    expect(scenarioOf(task)).toBe("Negotiation/Escalation");
    expect(await steps(task)).toEqual([...negotiation, "support calls create_ticket"]);
  });

  test("asks who the customer is until it is told, and writes nothing before", async () => {
    const task = await ask("I've been charged twice, please refund immediately!");
    expect(task).toMatchObject({ state: "input-required", text: "What is the customer ID?" });
    expect(await answer(task, "no idea")).toMatchObject({ state: "input-required" });
    expect(await newTickets(offline)).toEqual([]);
    expect(await answer(task, "it's ２")).toMatchObject({ state: "completed" });
    expect(await newTickets(offline)).toMatchObject([{ customer_id: 2 }]);
  });

  test("opens no ticket for an unknown customer", async () => {
    expect((await ask("Customer 99: I was charged twice")).text).toMatch(/no customer with the ID 99/);
    expect(await newTickets(offline)).toEqual([]);
  });

  test.each([
    ["Show all active customers who have open tickets", [1, 4, 3]],
    ["List the active customers with open tickets", [1, 4, 3]],
    ["Which disabled customers have open tickets?", [5]],
    ["显示所有有未解决工单的活跃客户", [1, 4, 3]],
  ])("%s", async (text, ids) => {
    const task = await ask(text);
    expect(ticketIds(task.text)).toEqual(ids);
    expect(scenarioOf(task)).toBe("Multi-Step Coordination");
    expect(await steps(task)).toEqual(report);
  });

  test.each(["support", "customer-data"])("%s gets the other half of a report by itself", async (agent) => {
    expect(ticketIds((await ask("Open tickets of our active customers", { agent })).text)).toEqual([1, 4, 3]);
  });

  test("a report over more customers than one page says that it is partial", async () => {
    await offline.query(
      "insert into taskfleet_sample.customers (name, email) select 'C' || n, 'c@example.com' from generate_series(1, 60) n",
    );
    expect((await ask("Show all active customers who have open tickets")).text).toMatch(/report is partial/);
    expect(await offline.callTool("list_customers", { limit: 2, offset: 1 })).toMatchObject({
      total: 66,
      customers: [{ id: 2 }, { id: 3 }],
    });
  });

  test.each([
    ["Update my email to new@email.com and show my ticket history", { customerId: 1 }, 1, "new@email.com", [3, 2, 1]],
    [
      "Change my email from bob@example.com to b.2@mail.org, then list my tickets. I am customer 2",
      {},
      2,
      "b.2@mail.org",
      [4],
    ],
    ["把我的邮箱改成ｄ＠ｑｑ．ｃｎ，然后查看我的工单记录", { customerId: 4 }, 4, "d@qq.cn", [6]],
  ])("%s", async (text, metadata, id, email, tickets) => {
    const task = await ask(text, { metadata });
    expect(await customer(offline, id)).toMatchObject({ email });
    expect(ticketIds(task.text)).toEqual(tickets);
    const calls = (await steps(task)).flatMap((step) => /calls (.*)/.exec(step)?.[1] ?? []);
    expect(calls).toEqual(["update_customer", "get_customer_history"]);
  });

  test("an id from earlier in the conversation is not asked for again", async () => {
    const { contextId } = await ask("I need help with my account, customer ID 5");
    await ask("Update my phone to +44 20 7946 0000 and show my ticket history", { contextId });
    expect(await customer(offline, 5)).toMatchObject({ phone: "+44 20 7946 0000" });
  });

  test.each([
    ["Don't change my email to x@example.com", []],
    ["How do I close my account?", ["no"]],
    ["Change my email", ["not an address", "cancel"]],
    ["Why can't I activate my account?", ["no"]],
    ["Change my address to 1 High Street", []],
  ])("changes nothing for %s", async (text, answers) => {
    const before = await customer(offline, 1);
    let task = await ask(text, { metadata: { customerId: 1 } });
    for (const each of answers) task = await answer(task, each);
    expect(task.state).toBe("completed");
    expect(await customer(offline, 1)).toEqual(before);
  });

  test.each([
    ["My name is Alice, and I want to change my email to a@b.com", { email: "a@b.com" }],
    ["My phone is 555-0101, please change it to 555-0199", { phone: "555-0199" }],
    ["我的电话是555-0101，请改成555-0199", { phone: "555-0199" }],
    ["My new email is a@b.com", { email: "a@b.com" }],
    ["As discussed in ticket ID 4, change my email to a@b.com", { email: "a@b.com" }],
  ])("changes only what is asked for in: %s", async (text, changes) => {
    const { updated_at: _, ...before } = await customer(offline, 1);
    await ask(text, { agent: "customer-data", metadata: { customerId: 1 } });
    expect(await customer(offline, 1)).toMatchObject({ ...before, ...changes });
  });

  test("enabling something else does not reopen an account", async () => {
    const task = await ask("Enable email notifications for customer 3", { agent: "customer-data" });
    expect([task.state, (await customer(offline, 3)).status]).toEqual(["completed", "disabled"]);
  });

  test("closes an account once that is confirmed", async () => {
    await answer(await ask("Please close my account", { metadata: { customerId: 1 } }), "yes");
    expect(await customer(offline, 1)).toMatchObject({ status: "disabled" });
  });

  test("support says what it can handle, and opens nothing", async () => {
    expect((await ask("Can you handle refunds?")).text).toMatch(/cannot refund.*need the customer ID/);
    expect(await newTickets(offline)).toEqual([]);
  });
});

describe("on a model", () => {
  const { ask, steps } = hosted;
  beforeEach(() => reset(hosted));
  const record = (request) => `Customer ${lastResult(request).id}: ${lastResult(request).name}`;
  const getsRecord = (customer_id) => [
    routeTo("support"),
    call("handoff", { agent: "router", note: `Get the record of customer ${customer_id}` }),
    routeTo("customer-data"),
    call("get_customer", { customer_id }),
    record,
  ];

  test("a simple request is handed over", async () => {
    model.script(inTurn(routeTo("customer-data"), call("get_customer", { customer_id: 1 }), record));
    const task = await ask("Get customer information for ID 1");
    expect(task).toMatchObject({ text: "Customer 1: Alice Johnson", usage: { modelCalls: 3, toolCalls: 1 } });
    expect(model.requests[0].system).toMatch(/## customer-data.*## support/s);
    expect(model.requests[0].system).not.toMatch(/## echo/);
  });

  test("support answers with the record that the router got", async () => {
    model.script(inTurn(...getsRecord(12345), ({ user }) => `Hello ${/Customer 12345: (\w+)/.exec(user)[1]}`));
    const task = await ask("I need help with my account, customer ID 12345");
    expect(task).toMatchObject({ agent: "support", text: "Hello Priya" });
    expect(await steps(task)).toEqual(negotiation);
  });

  test("a double charge is one high ticket", async () => {
    const create = call("create_ticket", { customer_id: 2, issue: "Charged twice", priority: "high" });
    model.script(inTurn(...getsRecord(2), create, (request) => `Ticket #${lastResult(request).id}`));
    const task = await ask("I've been charged twice, please refund immediately!", { metadata: { customerId: 2 } });
    expect(await newTickets(hosted)).toMatchObject([{ id: ticketIds(task.text)[0], customer_id: 2, priority: "high" }]);
    expect(scenarioOf(task)).toBe("Negotiation/Escalation");
    expect(model.requests.at(-1).system).toContain("The user is customer 2");
  });

  test("one agent's answer feeds the other's report", async () => {
    model.script(
      inTurn(
        route(
          { agent: "customer-data", request: "List active customers", report: false },
          { agent: "support", request: "Their open tickets", dependent: true },
        ),
        call("list_customers", { status: "active" }),
        (request) => `ids=${lastResult(request).customers.map(({ id }) => id)}`,
        ({ user }) =>
          call("list_tickets", { customer_ids: JSON.parse(`[${/ids=([\d,]+)/.exec(user)[1]}]`), status: "open" }),
        (request) =>
          lastResult(request)
            .tickets.map(({ id }) => `#${id}`)
            .join(" "),
      ),
    );
    const task = await ask("Show all active customers who have open tickets");
    expect(task.text).toBe("#1 #4 #3");
    expect(await steps(task)).toEqual(report);
  });

  test("the update comes before the history", async () => {
    model.script(
      inTurn(
        route(
          { agent: "customer-data", request: "Set the email" },
          { agent: "support", request: "History", dependent: true },
        ),
        call("update_customer", { customer_id: 1, data: { email: "new@email.com" } }),
        "Updated.",
        call("get_customer_history", { customer_id: 1 }),
        (request) => `${lastResult(request).customer.email} has ${lastResult(request).total}`,
      ),
    );
    const task = await ask("Update my email to new@email.com and show my ticket history", {
      metadata: { customerId: 1 },
    });
    expect(task.text).toBe("Updated.\n\nnew@email.com has 3");
    expect(await customer(hosted, 1)).toMatchObject({ email: "new@email.com" });
  });

  test.each([
    ["customer-data", "get_customer", { customer_id: 1 }],
    ["customer-data", "update_customer", { customer_id: 1, data: { email: "other@example.com" } }],
    ["support", "get_customer_history", { customer_id: 1 }],
    ["support", "list_tickets", { customer_ids: [2, 1] }],
    ["support", "create_ticket", { customer_id: 1, issue: "Mine", priority: "low" }],
  ])("metadata.customerId keeps %s's %s from another customer", async (agent, tool, given) => {
    model.script(inTurn(call(tool, given), ({ results }) => results[0]));
    const task = await ask("I am customer 1", { agent, metadata: { customerId: 2 } });
    expect(task.text).toBe("Error: This conversation has access to customer 2 only.");
    expect(await customer(hosted, 1)).toMatchObject({ email: "alice@example.com" });
    expect(await newTickets(hosted)).toEqual([]);
  });

  test.each([
    ["customer-data", "list_customers", 2, /^\{"customers":\[\{"id":2,[^{]*\],"total":1/],
    ["support", "list_tickets", "2", /^\{"tickets":\[\{"id":4,[^{]*\],"total":1/],
    ["support", "list_tickets", "two", /^Error: metadata.customerId must be a whole number/],
    ["customer-data", "list_customers", null, /^Error: metadata.customerId must be a whole number/],
  ])("%s's %s shows only the rows of customer %j", async (agent, tool, customerId, result) => {
    model.script(inTurn(call(tool, {}), ({ results }) => results[0]));
    expect((await ask("Everything", { agent, metadata: { customerId } })).text).toMatch(result);
  });
});
