import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { defineConfig } from "@playwright/test";

const executablePath =
  process.env.CHROMIUM_PATH ??
  (process.env.PATH ?? "")
    .split(delimiter)
    .flatMap((folder) => ["chromium", "chromium-browser", "google-chrome"].map((name) => join(folder, name)))
    .find(existsSync);
if (!executablePath) throw new Error("These tests need Chromium: put it on the PATH, or set CHROMIUM_PATH");

export default defineConfig({
  testMatch: "*.spec.ts",
  outputDir: "../../test-results",
  reporter: "list",
  forbidOnly: true,
  // The files share one fleet.
  workers: 1,
  // Tests wait on real servers and processes, so these limits only catch a hang.
  timeout: 180_000,
  expect: { timeout: 30_000 },
  use: {
    launchOptions: { executablePath },
    viewport: { width: 1440, height: 900 },
    actionTimeout: 30_000,
    screenshot: "only-on-failure",
  },
});
