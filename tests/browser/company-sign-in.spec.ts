import type { Page } from "@playwright/test";
import { test as base, expect, inspect, signIn } from "./fixtures.ts";
import { AUDIENCE, CLIENT_ID, startProvider, startProxy } from "./provider.ts";

interface Company {
  provider: Awaited<ReturnType<typeof startProvider>>;
  /** Of a console under a proxy's path, whose gateway takes access tokens. */
  url: string;
  /** Of one whose audience is its client's id, and so takes ID tokens. */
  idTokenUrl: string;
}

const test = base.extend<object, { company: Company }>({
  company: [
    async ({ fleet }, use) => {
      const proxies = [await startProxy(), await startProxy()] as const;
      const provider = await startProvider(proxies.map(({ url }) => url));
      const settings = {
        TASKFLEET_AUTH: "keys",
        TASKFLEET_OIDC_ISSUER: provider.url,
        TASKFLEET_OIDC_CLIENT_ID: CLIENT_ID,
      };
      await Promise.all(
        proxies.map(async (proxy, index) => {
          const own = { TASKFLEET_OIDC_AUDIENCE: index === 0 ? AUDIENCE : CLIENT_ID, TASKFLEET_PUBLIC_URL: proxy.url };
          proxy.serve((await fleet.start(["gateway"], { ...settings, ...own })).gatewayUrl!);
        }),
      );
      await use({ provider, url: proxies[0].url, idTokenUrl: proxies[1].url });
      for (const each of [provider, ...proxies]) each.stop();
    },
    { scope: "worker", timeout: 300_000 },
  ],
});
test.beforeEach(({ company, otherOrigins }) => {
  otherOrigins.push(company.provider.url);
  Object.assign(company.provider.state, { tokenSeconds: 3_600, renewals: 0, revocations: 0, givesRefreshTokens: true });
});

const toProvider = (page: Page) => page.getByRole("button", { name: "Continue with your company account" }).click();
const sections = (page: Page) => page.getByRole("navigation", { name: "Sections" }).getByRole("link");
const stored = (page: Page) => page.evaluate(() => JSON.stringify([localStorage, sessionStorage]));

async function signInAs(page: Page, url: string, subject: string) {
  await page.goto(url);
  await toProvider(page);
  await page.getByRole("button", { name: subject }).click();
}

test("a person follows a link, signs in, decides an approval under their own name, and signs out", async ({
  page,
  fleet,
  company,
}) => {
  const task = await fleet.client.submit({
    agent: "clerk",
    text: "A broken lamp",
    metadata: { cents: 9000 },
    wait: true,
  });
  const link = `${company.url}#/tasks/${task.id}`;
  await page.goto(link);
  await expect(page.getByText("or with a key")).toBeVisible();
  await inspect(page, "company-sign-in");
  const asked = page.waitForRequest(/\/auth\?/);
  await signInAs(page, link, "dana");
  const query = Object.fromEntries(new URL((await asked).url()).searchParams);
  expect(query).toMatchObject({ code_challenge_method: "S256", audience: AUDIENCE, redirect_uri: company.url });
  await expect(page).toHaveURL(link);

  await page.getByRole("button", { name: "Approve", exact: true }).click();
  await expect.poll(() => fleet.refunds("A broken lamp")).toEqual([{ cents: 9000 }]);
  const [approval] = (await fleet.client.approvals({ taskId: task.id })).items;
  expect(approval).toMatchObject({ decidedBy: "dana", decider: { kind: "person", id: "dana", name: "Dana Scully" } });

  await page.reload();
  await page.getByRole("button", { name: /Sign out.*Dana Scully/ }).click();
  await page.getByRole("button", { name: "End the session" }).click();
  await expect(page).toHaveURL(company.url);
  expect(company.provider.state.revocations).toBe(1);
  expect(await stored(page)).toBe("[{},{}]");
  await toProvider(page);
  await expect(page.getByRole("button", { name: "fran" })).toBeVisible();
});

test("a token is renewed before it ends, and an answer goes on across that", async ({ page, fleet, company }) => {
  company.provider.state.tokenSeconds = 8;
  const task = await fleet.client.submit({ agent: "narrator", text: "renewal" });
  const streams: string[] = [];
  page.on("request", (request) => request.url().includes("/events") && streams.push(request.headers().authorization!));
  await signInAs(page, `${company.url}#/chat?context=${task.contextId}`, "dana");
  await expect(page.locator(".answer")).toContainText("Once upon a time,");
  await expect.poll(() => new Set(streams).size).toBeGreaterThan(1);
  await expect.poll(() => company.provider.state.renewals).toBeGreaterThan(1);
  await fleet.openGate("renewal");
  await expect(page.locator(".answer")).toHaveText("Once upon a time, the fleet lost nothing.");
});

test("with no refresh token, a person is asked to sign in again, and comes back to their page", async ({
  page,
  company,
}) => {
  Object.assign(company.provider.state, { tokenSeconds: 3, givesRefreshTokens: false });
  await signInAs(page, `${company.url}#/webhooks`, "dana");
  await expect(page.getByText("The token has expired.")).toBeVisible();
  company.provider.state.tokenSeconds = 3_600;
  await toProvider(page);
  await expect(page.getByRole("heading", { level: 1 })).toHaveText("Webhooks");
});

test("a refusal is shown, a reply to another sign-in is not taken, and a key still works", async ({
  page,
  fleet,
  company,
}) => {
  await signInAs(page, company.url, "nobody");
  await expect(page.getByRole("alert")).toHaveText("The provider refused: Not one of ours (access_denied)");
  await expect(page).toHaveURL(company.url);

  for (const [field, words] of [
    ["state", "did not begin in this tab"],
    ["nonce", "nonce"],
  ] as const) {
    await page.context().clearCookies();
    const alter = (url: string) => url.replace(`&${field}=`, `&${field}=x`);
    const asked = page.waitForRequest(/\/auth\?/);
    await toProvider(page);
    const url = (await asked).url();
    await page.getByRole("button", { name: "dana" }).waitFor();
    await page.goto(alter(url));
    await page.getByRole("button", { name: "dana" }).click();
    await expect(page.getByRole("alert")).toContainText(words);
    expect(await stored(page)).toBe("[{},{}]");
  }
  await signIn(page, (await fleet.createKey("acme", "approve")).key);
  await expect(sections(page)).toHaveText(["Approvals"]);
});

test("a user sees only the chat, and finds their conversations in another browser", async ({ page, company }) => {
  const refusals: string[] = [];
  page.on(
    "response",
    (response) => response.status() >= 400 && response.url().includes("/api/") && refusals.push(response.url()),
  );
  await signInAs(page, company.idTokenUrl, "uma");
  await expect(sections(page)).toHaveText(["Chat"]);
  await expect(page.getByRole("radio")).toHaveCount(1);
  await page.getByRole("textbox", { name: "Message" }).fill("Who am I?");
  await page.keyboard.press("Enter");
  await expect(page.locator(".answer")).toHaveText("Hello, Uma User.");
  await expect(page.getByText(/^(Timeline|Metadata)$/)).toHaveCount(0);
  await page.evaluate(() => localStorage.clear());
  await page.reload();
  await expect(page.getByRole("navigation", { name: "Conversations" })).toContainText("Who am I?");
  await inspect(page, "chat-of-a-user");
  await page.goto(`${company.idTokenUrl}#/tasks`);
  await expect(page.getByText("It needs the role taskfleet:tasks.")).toBeVisible();
  expect(refusals).toEqual([]);

  // Here the ID token opens the gateway, so it must stay out of the address.
  const leaving = page.waitForRequest(/session\/end/);
  await page.getByRole("button", { name: "Sign out" }).click();
  expect((await leaving).url()).not.toContain("id_token_hint");
});

test("somebody with only an approver's role decides that role's approvals", async ({ page, fleet, company }) => {
  const { id } = await fleet.client.submit({ agent: "bursar", text: "A new roof", wait: true });
  await signInAs(page, `${company.url}#/approvals`, "fran");
  await expect(sections(page)).toHaveText(["Chat", /^Approvals/]);
  const card = page.getByRole("article", { name: /A new roof/ });
  await expect(card.getByRole("link")).toHaveCount(0);
  await card.getByRole("button", { name: "Approve", exact: true }).click();
  await expect.poll(async () => (await fleet.client.approvals({ taskId: id })).items[0]?.decidedBy).toBe("fran");
});

test("an operator opens Bull Board under the proxy's path", async ({ page, company }) => {
  await signInAs(page, company.url, "otto");
  const board = page.waitForResponse(/\/fleet\/queues\/api\/queues/);
  await page.getByRole("button", { name: "Bull Board" }).click();
  expect((await board).status()).toBe(200);
});
