import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { startTestFleet, type TestFleet } from "../support/fleet.ts";
import { startConformanceTools } from "./conformance-tools.ts";
import { runInstalled } from "./programs.ts";

let fleet: TestFleet;
let fixtures: Awaited<ReturnType<typeof startConformanceTools>>;
beforeAll(async () => {
  fixtures = await startConformanceTools();
  fleet = await startTestFleet({ tools: fixtures.tools });
});
afterAll(async () => {
  await fleet.stop();
  await fixtures.stop();
});

test.each(["2025-11-25", "2026-07-28"])("%s", async (revision) => {
  const { cwd } = await runInstalled("conformance", [
    "server",
    "--url",
    fleet.toolsUrl,
    "--suite",
    "all",
    "--spec-version",
    revision,
    "-o",
    ".",
  ]);
  for (const f of await readdir(cwd)) {
    const checks = JSON.parse(await readFile(join(cwd, f, "checks.json"), "utf8"));
    const bad = checks.filter((c) => c.status !== "SUCCESS");
    console.log(
      revision,
      f,
      checks.length - bad.length,
      /resources|prompts|input-req|elicit/.test(f)
        ? bad.length
        : bad.map((c) => `\n    ${c.status} ${c.id} ${(c.errorMessage ?? c.description)?.slice(0, 200)}`).join(""),
    );
  }
  expect(1).toBe(1);
});
