import { AxeBuilder } from "@axe-core/playwright";
import { test as base, expect, type Page } from "@playwright/test";
import { startFleet, type Fleet } from "./fleet.ts";

export { expect };

export const test = base.extend<{ otherOrigins: string[] }, { fleet: Fleet }>({
  fleet: [
    // oxlint-disable-next-line no-empty-pattern -- Playwright reads what a fixture needs from this pattern.
    async ({}, use) => {
      const fleet = await startFleet();
      await use(fleet);
      await fleet.stop();
    },
    { scope: "worker", timeout: 300_000 },
  ],
  baseURL: ({ fleet }, use) => use(fleet.url),
  // The servers besides its own that a test's page may ask.
  // oxlint-disable-next-line no-empty-pattern
  otherOrigins: ({}, use) => use([]),

  // Every test also fails if its page throws, opens a dialog, breaks its security policy or asks another server.
  async page({ page, otherOrigins }, use) {
    const faults: string[] = [];
    // Bull Board is another project's page.
    const note = (fault: string) => page.url().includes("/queues") || faults.push(fault);
    page.on("pageerror", (error) => note(String(error)));
    page.on("dialog", (dialog) => {
      faults.push(`A dialog: ${dialog.message()}`);
      void dialog.dismiss();
    });
    page.on("console", (message) => /Content Security Policy/i.test(message.text()) && note(message.text()));
    page.on("request", (request) => {
      const { origin, protocol } = new URL(request.url());
      const own = request.isNavigationRequest() || origin === new URL(page.url()).origin;
      if (!own && !otherOrigins.includes(origin) && protocol !== "data:") note(`A request to ${request.url()}`);
    });
    await use(page);
    expect(faults).toEqual([]);
  },
});

export const chatOf = ({ contextId }: { contextId: string }) => `/#/chat?context=${encodeURIComponent(contextId)}`;

/** Starts a conversation from the first page. */
export async function say(page: Page, agent: string, text: string) {
  await page.goto("/");
  await page.getByRole("radio", { name: agent }).check();
  await page.getByRole("textbox", { name: "Message" }).fill(text);
  await page.keyboard.press("Enter");
}

export async function signIn(page: Page, key: string) {
  await page.getByLabel("API key").fill(key);
  await page.getByRole("button", { name: "Sign in" }).click();
}

/** Runs axe on the page in both themes and on a phone's screen, and leaves a screenshot of each in test-results/pages/. */
export async function inspect(page: Page, name: string) {
  const looks = [
    { look: "phone", colorScheme: "light", width: 375, height: 800 },
    { look: "dark", colorScheme: "dark", width: 1440, height: 900 },
    { look: "light", colorScheme: "light", width: 1440, height: 900 },
  ] as const;
  for (const { look, colorScheme, ...size } of looks) {
    await page.setViewportSize(size);
    await page.emulateMedia({ colorScheme, reducedMotion: "reduce" });
    await expect(page.locator("html")).toHaveAttribute("data-theme", colorScheme);
    const { violations } = await new AxeBuilder({ page }).setLegacyMode().analyze();
    await page.screenshot({ path: `${test.info().project.outputDir}/pages/${name}-${look}.png` });

    const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
    const faults = serious.flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html.slice(0, 200)}`));
    expect.soft(faults, `${name}, ${look}`).toEqual([]);
    const overflow = await page
      .locator("html, main, .thread-scroll")
      .evaluateAll((all) => all.map((each) => each.scrollWidth - each.clientWidth));
    expect.soft(Math.max(...overflow), `${name}, ${look}: pixels too wide`).toBe(0);
  }
}
