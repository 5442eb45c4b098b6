import { chatOf, expect, inspect, say, test } from "./fixtures.ts";

test("an example shows the agents working together, and the conversation goes on", async ({ page }) => {
  const scripts: string[] = [];
  page.on("request", (request) => request.resourceType() === "script" && scripts.push(request.url()));
  await page.goto("/");
  await expect(page.getByRole("radio", { name: "router" })).toBeChecked();
  await inspect(page, "chat-new");
  await page.getByRole("button", { name: "Show all active customers who have open tickets" }).first().click();

  await expect(page.locator(".answer")).toContainText("Login issue");
  await expect(page.getByText("router asks customer-data")).toBeVisible();
  await page.getByText("support calls list_tickets").click();
  await expect(page.getByRole("figure", { name: "Result" })).toContainText('"priority": "high"');

  await page.getByRole("textbox", { name: "Message" }).fill("Get customer information for ID 2");
  await page.keyboard.press("Enter");
  await expect(page.locator(".answer").nth(1)).toContainText("bob@example.com");
  await expect(page.getByRole("navigation", { name: "Conversations" }).getByRole("link")).toHaveCount(2);
  expect(scripts, "with nothing to draw, no chart library is fetched").toHaveLength(1);
  await inspect(page, "chat");
});

test("a reload in the middle of an answer loses nothing", async ({ page, fleet }) => {
  await say(page, "narrator", "A story");
  await expect(page.locator(".answer")).toHaveText("Once upon a time,");
  await page.getByRole("textbox", { name: "Message" }).fill("And then");

  await page.reload();
  await expect(page.locator(".answer")).toHaveText("Once upon a time,");
  await expect(page.getByText("Starting the story.")).toHaveCount(1);
  await expect(page.getByRole("textbox", { name: "Message" })).toHaveValue("And then");

  await fleet.openGate("A story");
  await expect(page.locator(".answer")).toHaveText("Once upon a time, the fleet lost nothing.");
  await expect(page.getByRole("article").getByRole("status")).toHaveText("Completed");
});

test("an answer goes on after its gateway is killed and comes back", async ({ page, fleet }) => {
  const gateway = await fleet.start(["gateway"]);
  await page.goto(gateway.gatewayUrl + chatOf(await fleet.client.submit({ agent: "narrator", text: "A long night" })));
  await expect(page.locator(".answer")).toHaveText("Once upon a time,");

  await gateway.kill("SIGKILL");
  await expect(page.getByRole("alert")).toContainText(/Showing the conversation as of .*No gateway answers/);
  await expect(page.getByText("No contact")).toBeVisible();
  await inspect(page, "chat-no-contact");
  await fleet.openGate("A long night");
  await fleet.start(["gateway"], { PORT: new URL(gateway.gatewayUrl!).port });

  await expect(page.locator(".answer")).toHaveText("Once upon a time, the fleet lost nothing.");
  await expect(page.getByRole("alert")).toHaveCount(0);
});

test("a question and an approval with an edit are answered in place", async ({ page, fleet }) => {
  await say(page, "clerk", "A broken vase");
  await expect(page.getByText("How many cents?", { exact: true })).toBeVisible();
  await page.getByRole("textbox", { name: "Your answer" }).fill("9000");
  await page.keyboard.press("Enter");

  await page.getByLabel("Arguments").fill('{"reason": "A broken vase", "cents": 7000}');
  await inspect(page, "chat-approval");
  await page.getByRole("button", { name: "Approve with edits" }).click();

  await expect(page.locator(".answer")).toHaveText("Refunded 7000 cents.");
  expect(await fleet.refunds("A broken vase")).toEqual([{ cents: 7000 }]);
  await page.reload();
  await expect(page.getByRole("article")).toContainText(/How many cents\?9000Approved.*editedlocal.*Refunded 7000/);
});

test("a confirmation is corrected in words, outlives a reload, and is confirmed by its button", async ({
  page,
  fleet,
}) => {
  await say(page, "cashier", "A late parcel");
  await page.getByRole("textbox", { name: "Your answer" }).fill("250");
  await page.keyboard.press("Enter");
  await expect(page.getByRole("article", { name: "Approval: Refund 250 cents" })).toBeVisible();

  await page.reload();
  await page.getByRole("button", { name: "Approve", exact: true }).click();
  await expect(page.locator(".answer")).toHaveText("Refunded 250 cents.");
  await expect(page.locator(".bubble")).toHaveText(["A late parcel", "250", "Confirmed"]);
  expect(await fleet.refunds("A late parcel")).toEqual([{ cents: 250 }]);
});

test("Stop cancels the running task", async ({ page }) => {
  await say(page, "narrator", "An endless story");
  await expect(page.getByText("running", { exact: true })).toBeVisible();
  await page.getByRole("button", { name: "Stop" }).click();

  await expect(page.getByRole("article").getByRole("status")).toHaveText("Canceled");
});

test("a message whose reply was lost is kept, and sending it again makes no second task", async ({ page, fleet }) => {
  const loseReply = async (route) => {
    await route.fetch();
    await route.abort();
  };
  await page.route("**/api/tasks", loseReply, { times: 1 });
  await say(page, "painter", "Only once");
  await expect(page.getByRole("alert")).toContainText("No gateway answers");
  await expect(page.getByRole("textbox", { name: "Message" })).toHaveValue("Only once");

  await page.getByRole("button", { name: "Send", exact: true }).click();
  await expect(page.locator(".answer")).toHaveText("Only once");
  const { items } = await fleet.client.list({ agent: "painter" });
  expect(items.filter(({ input }) => input.text === "Only once")).toHaveLength(1);
});
