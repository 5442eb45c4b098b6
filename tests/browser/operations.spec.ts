import { expect, inspect, test } from "./fixtures.ts";

test("the inbox checks an edit, approves it, and keeps the record", async ({ page, fleet }) => {
  const ask = (text: string) => fleet.client.submit({ agent: "clerk", text, metadata: { cents: 12900 }, wait: true });
  const [first, second] = [await ask("Order 1182"), await ask("Order 1183")];
  await page.goto("/#/approvals");
  const card = page.getByRole("article", { name: "Order 1182" });
  await expect(page.getByRole("navigation", { name: "Sections" }).locator(".count")).toHaveText("2");

  for (const [typed, refusal] of [
    ['{"cents": }', "The arguments must be JSON"],
    ['{"reason": "Order 1182", "cents": -1}', "cents"],
  ] as const) {
    await card.getByLabel("Arguments").fill(typed);
    await card.getByRole("button", { name: "Approve with edits" }).click();
    await expect(card.getByRole("alert")).toContainText(refusal);
  }
  await inspect(page, "approvals");
  await card.getByLabel("Arguments").fill('{"reason": "Order 1182", "cents": 6450}');
  await card.getByLabel("Comment").fill("Half is fair");
  await card.getByRole("button", { name: "Approve with edits" }).click();
  await expect(card).toHaveCount(0);
  await page.getByRole("button", { name: "Reject" }).click();
  await expect(page.getByText("Nothing waits for approval")).toBeVisible();

  await Promise.all([fleet.client.wait(first.id), fleet.client.wait(second.id)]);
  expect([await fleet.refunds("Order 1182"), await fleet.refunds("Order 1183")]).toEqual([[{ cents: 6450 }], []]);
  await page.getByRole("link", { name: "All past" }).click();
  await page.getByText("Refund 12900 cents: Order 1182").click();
  await expect(page.getByRole("figure", { name: "Arguments approved" })).toContainText("6450");
  await expect(page.getByText("Half is fair")).toBeVisible();
  await inspect(page, "approvals-past");
});

test("the inbox offers only the decisions that a review allows", async ({ page, fleet }) => {
  const ask = (text: string) => fleet.client.submit({ agent: "mailer", text, wait: true });
  const [plain, open] = [await ask("approve reject"), await ask("edit respond")];
  await page.goto("/#/approvals");
  const first = page.getByRole("article", { name: "approve reject" });
  await expect(first.getByRole("button", { name: /Approve|Reject|answer/ })).toHaveText(["Reject", "Approve"]);
  await expect(first.locator("textarea")).toHaveCount(0);
  const second = page.getByRole("article", { name: "edit respond" });
  await expect(second.getByRole("button", { name: /Approve|Reject|answer/ })).toHaveText([
    "Send the answer",
    "Approve",
  ]);
  await inspect(page, "approvals-review");

  await second.getByLabel("Or answer in the tool's place").fill("Ann is on leave");
  await second.getByRole("button", { name: "Send the answer" }).click();
  await first.getByRole("button", { name: "Approve" }).click();
  await expect.poll(async () => (await fleet.client.get(open.id)).text).toContain('"message":"Ann is on leave"');
  await expect.poll(async () => (await fleet.client.get(plain.id)).text).toContain('"type":"approve"');
});

test("a failed delivery shows its reply, and is delivered again under the same id", async ({ page, fleet }) => {
  const endpoint = fleet.receiver.endpoint((_post, count) => (count === 1 ? 410 : 200));
  await fleet.client.submit({ agent: "echo", text: "Tell my server", webhook: { url: endpoint.url }, wait: true });
  await page.goto("/#/webhooks");
  const record = page.locator(".record", { hasText: endpoint.url }).filter({ hasText: "task.submitted" });
  await record.getByText("Failed").click();
  await expect(record.getByRole("row", { name: "HTTP 410" })).toContainText("Answered 410");

  await record.getByRole("button", { name: "Redeliver" }).click();
  await expect(record.getByRole("row", { name: "HTTP 200" })).toBeVisible();
  await expect(record.locator("summary")).toContainText("Delivered");
  expect(endpoint.posts[1]).toMatchObject({ id: endpoint.posts[0]!.id, raw: endpoint.posts[0]!.raw });
  await inspect(page, "webhooks");
});

test("the fleet page warns of an agent with no worker, and pauses and resumes another", async ({ page, fleet }) => {
  await fleet.client.submit({ agent: "echo", text: "Counted", wait: true });
  await fleet.client.submit({ agent: "night-shift", text: "Close the books" });
  await page.goto("/#/fleet");
  const echo = page.getByRole("region", { name: "Agents" }).getByRole("row", { name: /^echo/ });
  await expect(page.getByRole("alert")).toContainText("No worker serves night-shift");
  await expect(page.getByRole("region", { name: "Live workers" }).locator("tbody tr")).toHaveCount(1);
  await expect(page.getByRole("img", { name: "Latency over time" }).locator("canvas")).toBeVisible();

  await page.getByRole("button", { name: "Pause echo" }).click();
  await expect(echo).toContainText("Paused");
  const held = await fleet.client.submit({ agent: "echo", text: "Held back" });
  await expect(echo.getByRole("cell").nth(1)).toHaveText("1");
  await inspect(page, "fleet");
  await echo.getByRole("cell").nth(1).getByRole("link").click();
  await expect(page.getByRole("row", { name: "Held back" })).toContainText("for its agent to be resumed");

  await page.goBack();
  await page.getByRole("button", { name: "Resume echo" }).click();
  expect(await fleet.client.wait(held.id)).toMatchObject({ state: "completed" });
});

test("the keyboard alone sends a message and opens its task, and the theme is remembered", async ({ page }) => {
  await page.goto("/");
  await expect(page.getByRole("textbox", { name: "Message" })).toBeFocused();
  await page.keyboard.type("Get customer information for ID 1");
  await page.keyboard.press("Enter");
  await expect(page.getByRole("article").getByRole("status")).toHaveText("Completed");
  await page.keyboard.press("Shift+Tab");
  await expect(page.getByRole("link", { name: "Timeline" })).toBeFocused();
  await page.keyboard.press("Enter");
  await expect(page.getByRole("main")).toBeFocused();
  await expect(page.getByRole("heading", { level: 1 })).toHaveText("Get customer information for ID 1");

  await page.getByRole("button", { name: "Dark theme" }).press("Enter");
  await page.reload();
  await expect(page.locator("html")).toHaveCSS("background-color", "rgb(14, 17, 23)");
});
