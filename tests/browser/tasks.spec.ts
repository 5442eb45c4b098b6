import { readFile } from "node:fs/promises";
import { expect, inspect, test } from "./fixtures.ts";

test("the list filters, pages, and finds a task by its id", async ({ page, fleet }) => {
  const sent = [];
  for (let n = 1; n <= 27; n++)
    sent.push(await fleet.client.submit({ agent: "echo", text: `Batch ${n}`, metadata: { batch: "b7" } }));
  await page.goto("/#/tasks");
  const search = page.getByRole("searchbox");
  const rows = page.locator("tbody tr");

  await search.fill(" batch = b7 ");
  await search.press("Enter");
  await expect(page).toHaveURL(/find=/);
  await expect(rows).toHaveCount(25);
  await page.getByRole("link", { name: "Older" }).click();
  await expect(rows.getByRole("link")).toHaveText(["Batch 2", "Batch 1"]);
  await page.getByRole("link", { name: "Failed" }).click();
  await expect(page.getByText("No task matches")).toBeVisible();

  await search.fill(sent[4]!.id);
  await search.press("Enter");
  await expect(page.getByRole("heading", { level: 1 })).toHaveText("Batch 5");
});

test("an open task says what it waits for, and is canceled after a confirmation", async ({ page, fleet }) => {
  await fleet.client.submit({ agent: "echo", text: "Long over", wait: true });
  await fleet.client.submit({ agent: "courier", text: "Send parcel 4411", wait: true });
  await fleet.client.submit({ agent: "night-shift", text: "Reconcile the invoices" });
  await page.goto("/#/tasks");
  await expect(page.getByRole("row", { name: "Send parcel 4411" })).toContainText("The carrier refused the parcel");
  await inspect(page, "tasks");

  await page.getByRole("link", { name: "Open", exact: true }).click();
  await expect(page.getByRole("row", { name: "Reconcile the invoices" })).toContainText(
    /Waiting .* for a worker to start/,
  );
  await expect(page.getByText("Long over")).toHaveCount(0);
  await page.getByRole("link", { name: "Reconcile the invoices" }).click();
  await expect(page.getByText("taskfleet worker --agents night-shift")).toBeVisible();
  await inspect(page, "task-waiting");

  await page.getByRole("button", { name: "Cancel", exact: true }).click();
  await page.getByRole("dialog").getByRole("button", { name: "Cancel it" }).click();
  await expect(page.locator(".page-head .badge")).toHaveText("Canceled");
});

test("a retry goes on from a failed task and repeats no write", async ({ page, fleet }) => {
  const failed = await fleet.client.submit({ agent: "courier", text: "Send parcel 5120", wait: true });
  await page.goto(`/#/tasks/${failed.id}`);
  await expect(page.getByRole("alert")).toContainText("The carrier refused the parcel");
  await expect(page.getByRole("button", { name: "Run courier, failed" })).toBeVisible();
  await inspect(page, "task-failed");

  await fleet.openGate("Send parcel 5120");
  await page.getByRole("button", { name: "Retry" }).click();
  await expect(page.getByRole("region", { name: "Answer" })).toContainText("The parcel is on its way.");
  await expect(page).not.toHaveURL(new RegExp(failed.id));
  expect(await fleet.refunds("Send parcel 5120")).toEqual([{ cents: 350 }]);
});

test("the waterfall shows a tree's waits, runs and calls, with their inputs and outputs", async ({ page, fleet }) => {
  const task = await fleet.client.submit({ text: "Show all active customers who have open tickets", wait: true });
  await page.goto(`/#/tasks/${task.id}`);
  const row = (name: string) => page.getByRole("region", { name: "Timeline" }).getByRole("button", { name }).first();

  await expect(row("Queued")).toBeVisible();
  await row("offline model").click();
  await expect(page.getByRole("figure", { name: "Input" })).toContainText("Show all active customers");
  await row("list_customers tool").click();
  await expect(page.getByRole("figure", { name: "Input" })).toContainText('"status": "active"');
  await expect(page.getByRole("figure", { name: "Output" })).toContainText("Alice Johnson");
  const left = async (name: string) => (await row(name).locator(".bar").boundingBox())!.x;
  expect(await left("list_tickets tool")).toBeGreaterThan(await left("list_customers tool"));
  await inspect(page, "task");

  const [download] = await Promise.all([page.waitForEvent("download"), row("Download the trace").click()]);
  expect(JSON.parse(await readFile(await download.path(), "utf8"))).toMatchObject({ taskId: task.id });
});

test("a task's question is answered on its page", async ({ page, fleet }) => {
  await page.goto(`/#/tasks/${(await fleet.client.submit({ agent: "clerk", text: "A late parcel", wait: true })).id}`);
  await page.getByLabel("Your answer").fill("200");
  await page.keyboard.press("Enter");

  await expect(page.getByRole("region", { name: "Answer" })).toContainText("Refunded 200 cents.");
});

test("a page says that it is loading, and why it could not", async ({ page }) => {
  let release;
  const released = new Promise((resolve) => (release = resolve));
  await page.route("**/api/tasks/*", (route) => released.then(() => route.continue()));
  await page.goto("/#/tasks/no-such-task");
  await expect(page.getByRole("status", { name: "Loading the task" })).toBeVisible();

  release();
  await expect(page.getByRole("alert")).toContainText(/Could not load the task.*no-such-task/);
  await inspect(page, "task-missing");
});
