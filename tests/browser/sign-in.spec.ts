import { expect, inspect, signIn, test } from "./fixtures.ts";

test("a key signs in, outlives a reload, streams, opens Bull Board, and signs out", async ({ page, fleet }) => {
  const { key } = await fleet.createKey("acme", "tasks,approve,admin,deployment");
  await page.goto(fleet.keyedUrl);
  await signIn(page, `${key}x`);
  await expect(page.getByRole("alert")).toContainText("unknown, revoked or expired");
  await inspect(page, "sign-in");

  await signIn(page, ` "Bearer ${key}" `);
  await page.getByRole("button", { name: "Get customer information for ID 1" }).first().click();
  await page.waitForURL(/context=/);
  await page.reload();
  await expect(page.getByText("customer-data calls get_customer")).toBeVisible();
  await expect(page.locator(".answer")).toContainText("Alice Johnson");

  await page.getByRole("link", { name: "Fleet", exact: true }).click();
  const board = page.waitForResponse((response) => response.url().includes("/queues/api/queues"));
  await page.getByRole("button", { name: "Bull Board" }).click();
  expect((await board).status()).toBe(200);

  await page.goBack();
  await page.getByRole("button", { name: "Sign out" }).click();
  await expect(page.getByLabel("API key")).toBeVisible();
  const stored = await page.evaluate(() => [...Object.keys(localStorage), ...Object.keys(sessionStorage)]);
  expect(stored.filter((name) => name.startsWith("taskfleet."))).toEqual([]);
});

test("a key sees only the pages of its scopes, and is shown the door once it is revoked", async ({ page, fleet }) => {
  const { id, key } = await fleet.createKey("acme", "approve");
  await page.goto(fleet.keyedUrl);
  await signIn(page, key);
  await expect(page.getByRole("navigation", { name: "Sections" }).getByRole("link")).toHaveText(["Approvals"]);
  await expect(page.getByRole("heading", { level: 1 })).toHaveText("Approvals");
  await page.goto(`${fleet.keyedUrl}/#/fleet`);
  await expect(page.getByText("It needs the scope admin or deployment.")).toBeVisible();

  await fleet.run("keys", "revoke", id);
  await expect(page.getByText("Your key no longer works")).toBeVisible();
});

test("a new tenant's pages say that they are empty", async ({ page, fleet }) => {
  await fleet.client.submit({ agent: "echo", text: "Another tenant's", wait: true });
  await page.goto(fleet.keyedUrl);
  await signIn(page, (await fleet.createKey("newcomer", "tasks,approve,admin")).key);

  for (const [name, words] of [
    ["Tasks", "No tasks yet"],
    ["Approvals", "Nothing waits for approval"],
    ["Fleet", "No task ended in this period"],
    ["Webhooks", "No deliveries yet"],
  ] as const) {
    await page.getByRole("link", { name, exact: true }).click();
    await expect(page.getByText(words)).toBeVisible();
    await expect(page.getByRole("button", { name: /^(Pause|Bull Board)/ })).toHaveCount(0);
    await inspect(page, `${name.toLowerCase()}-empty`);
  }
});
