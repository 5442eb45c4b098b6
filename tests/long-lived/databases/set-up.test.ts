import { randomUUID } from "node:crypto";
import { fileURLToPath } from "node:url";
import { expect, it, onTestFinished } from "vitest";
import { z } from "zod";
import { flattenConfig } from "../../../apps/launcher/config/flatten-config.ts";
import { startFleet } from "../../../apps/launcher/testing.ts";
import { createClient } from "../../../sdk/client/index.ts";
import { defineAgent, defineDatabase, defineTool, type OtherDatabase } from "../../../sdk/index.ts";
import { startTestFleet } from "../../support/fleet.ts";
import { ended } from "../../support/notes.ts";
import { runCommand, startProcess } from "../../support/processes.ts";
import { createServices, scratchFolder } from "../../support/services.ts";
import { createCompany, FEES } from "./company.ts";

const toolOn = (database: unknown, name = "add_fee") =>
  defineTool({
    name,
    description: "Adds a fee",
    kind: "write",
    database: database as OtherDatabase,
    input: z.object({}),
    output: z.object({}),
    run: (_input, { db, taskId }) =>
      db.query("insert into fees (task_id, text) values ($1, 'fee')", [taskId]).then(() => ({})),
  });

function configOn(database: OtherDatabase) {
  const tool = toolOn(database);
  const run = (ctx) => ctx.call(tool, {}).then(() => "added");
  return { agents: [defineAgent({ name: "dunning", description: "Adds a fee", tools: [tool], run })] };
}

async function newCompany() {
  const company = await createCompany();
  onTestFinished(() => company.proxy.close());
  return company;
}

const configFile = fileURLToPath(new URL("billing.config.ts", import.meta.url));

it("refuses two databases under one name, and a URL in place of a database without showing it", () => {
  const [one, two] = [1, 2].map(() => defineDatabase({ name: "billing", url: undefined }));
  expect(flattenConfig({ tools: [toolOn(one, "a"), toolOn(one, "b")] }).databases).toEqual([one]);
  expect(() => flattenConfig({ tools: [toolOn(one, "a"), toolOn(two, "b")] })).toThrow(
    'tools["a"].database and tools["b"].database are both named "billing"',
  );
  expect(() => flattenConfig({ tools: [toolOn("postgres://app:hunter2@db/billing")] })).toThrow(
    /^config: tools\["add_fee"\].database is not valid. It must be a database made by defineDatabase.$/,
  );
});

it.each<[OtherDatabase["url"], RegExp]>([
  [undefined, /url of the database "billing" is missing: set its variable/],
  [() => "", /url of the database "billing" is missing/],
  [
    "mysql://app:hunter2@db/billing",
    /^The url of the database "billing" is not valid. It must be a URL such as (?!.*hunter2)/,
  ],
  [() => Promise.reject(new Error("the vault is sealed")), /url function of .*"billing" failed: the vault is sealed/],
])("does not start a tool service with the url %s", async (url, message) => {
  await expect(startTestFleet(configOn(defineDatabase({ name: "billing", url, standIn: FEES })))).rejects.toThrow(
    message,
  );
});

it("starts although the database refuses the login, and says so without the password", async () => {
  const [company, services] = await Promise.all([newCompany(), createServices()]);
  onTestFinished(() => services.stop());
  const url = Object.assign(new URL(company.url), { password: "hunter2" }).href;
  const options = { services, config: configFile, env: { BILLING_URL: url } };
  await runCommand(["migrate"], options);
  const tools = await startProcess(["tools"], options);
  await expect.poll(tools.output).toMatch(/billing\\" is unavailable: password authentication failed/);
  expect(tools.output()).not.toContain("hunter2");
});

it("gives the SQL for the receipts to a login that may not create them, and goes on once that has been run", async () => {
  const company = await newCompany();
  const username = `app_${randomUUID().slice(0, 8)}`;
  await company.query(`create role ${username} login password 'secret'; grant all on fees, fees_id_seq to ${username}`);
  const url = Object.assign(new URL(company.url), { username, password: "secret" }).href;
  const fleet = await startTestFleet(configOn(defineDatabase({ name: "billing", url })));
  onTestFinished(() => fleet.stop());

  const task = await fleet.client.submit({ text: "Chase" });
  const message = async () => (await fleet.client.get(task.id)).error?.message ?? "";
  await expect.poll(message).toContain("permission denied");
  await company.query((await message()).split("owner run: ")[1]!);
  expect((await ended(fleet.client, task.id)).text).toBe("added");
  expect(await company.fees(task)).toEqual(["fee"]);

  await fleet.client.erase(task.contextId);
  await expect.poll(() => company.query("select from taskfleet_ledger.receipts")).toEqual([]);
});

it("gives a test a throw-away database, and never reaches the real one", async () => {
  const company = await newCompany();
  const billing = defineDatabase({ name: "billing", url: company.url, standIn: FEES });
  const fleet = await startFleet(configOn(billing));
  onTestFinished(fleet.stop);
  await fleet.database(billing).query("insert into fees (text) values ('arranged')");
  await fleet.ask("Chase");
  const { rows } = await fleet.database("billing").query("select text from fees order by id");
  expect(rows).toEqual([{ text: "arranged" }, { text: "fee" }]);
  expect(await company.query("select to_regnamespace('taskfleet_ledger') as ours, count(*)::int from fees")).toEqual([
    { ours: null, count: 0 },
  ]);
  expect(() => fleet.database("crm")).toThrow('No tool of this config has the database "crm"');
});

it("runs on a stand-in that lasts, when `start` has local services and no url", async () => {
  const options = { config: configFile, cwd: await scratchFolder() };
  for (const expected of ["1 fees", "2 fees"]) {
    const fleet = await startProcess(["start"], options);
    const client = createClient({ url: fleet.gatewayUrl! });
    expect((await client.submit({ text: "Chase", wait: true })).text).toBe(expected);
    expect(fleet.output()).toContain("a local stand-in takes its place");
    await fleet.kill("SIGTERM");
  }
});
