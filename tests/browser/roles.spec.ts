import { createClient } from "../../sdk/client/index.ts";
import { expect, inspect, signIn, test } from "./fixtures.ts";

test("a role's approval has buttons only for that role, who can change only its editable fields", async ({
  page,
  fleet,
}) => {
  const create = async (...options: string[]) =>
    (await fleet.run("keys", "create", "--tenant", "bank", "--scopes", "tasks,approve", ...options)).trim();
  const [plain, holder] = [await create(), await create("--roles", "legal, Back Office", "--name", "dana")];
  expect(await fleet.run("keys", "list", "--tenant", "bank")).toContain("legal,Back Office");
  const client = createClient({ url: fleet.keyedUrl, apiKey: plain });
  const metadata = { payout: true, cents: 900 };
  const task = await client.submit({ agent: "clerk", text: "Invoice 7", metadata, wait: true });

  await page.goto(`${fleet.keyedUrl}/#/approvals`);
  await signIn(page, plain);
  const card = page.getByRole("article", { name: "Call payout" });
  await expect(card).toContainText("Deciding needs the role Back Office");
  await expect(card.getByRole("button", { name: /Approve|Reject/ }).or(card.locator("textarea"))).toHaveCount(0);

  await page.getByRole("button", { name: "Sign out" }).click();
  await signIn(page, holder);
  await expect(card.getByRole("figure", { name: "Arguments" })).toContainText("Invoice 7");
  await expect(card.getByLabel("Edit cents")).toHaveValue('{\n  "cents": 900\n}');
  await card.getByLabel("Edit cents").fill('{"cents": 450}');
  await inspect(page, "approvals-role");
  await card.getByRole("button", { name: "Approve with edits" }).click();
  await expect.poll(() => fleet.refunds("Invoice 7")).toEqual([{ cents: 450 }]);

  await page.getByRole("link", { name: "All past" }).click();
  await expect(page.getByRole("main")).toContainText("the key dana");
  const run = (...args: string[]) =>
    fleet.runWith({ TASKFLEET_URL: fleet.keyedUrl, TASKFLEET_API_KEY: holder }, ...args);
  expect(await run("approvals", "list", "--state", "all")).toMatch(/Back Office +the key dana/);
  expect(await run("approvals", "list", "--may-decide")).toBe("");
  expect(await run("trace", task.id, "--waterfall")).toContain("approved by the key dana");
});
