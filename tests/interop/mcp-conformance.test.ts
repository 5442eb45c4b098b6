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

/** Scenarios for what the service does not offer: it has tools alone, and answers each call with one JSON reply. */
const OTHER_FEATURES = /resource(s-|-not)|prompts-|completion-|logging|elicitation|sampling|input-required-|progress/;
/** Scenarios that check nothing on a server with no sessions and no streams. */
const NEEDS_SESSION = /session-lifecycle|sse-/;
/** This one applies only if the listing asks for an argument in a header, and it reports that none does. */
const NO_HEADER_ARGUMENTS = "sep-2243-server-no-xmcp-tool";
/** Checks for the same features, within scenarios that do apply. */
const OTHER_CHECKS =
  /(prompts|resources).*-caching-hints|(undeclared|missing)-capability|independent-requests-on-stream/;

const inBoth = [
  "dns-rebinding-protection",
  "json-schema-2020-12",
  "tools-call-audio",
  "tools-call-embedded-resource",
  "tools-call-error",
  "tools-call-image",
  "tools-call-mixed-content",
  "tools-call-simple-text",
  "tools-list",
];

/** The package exits with 1 for any scenario that it cannot finish, so the verdicts are read from its reports. */
async function runScenarios(revision: string) {
  const args = ["server", "--url", fleet.toolsUrl, "--suite", "all", "--spec-version", revision, "-o", "reports"];
  const reports = join((await runInstalled("conformance", args)).cwd, "reports");
  return Promise.all(
    (await readdir(reports)).map(async (folder) => ({
      name: folder.replace(/^server-(.*)-\d{4}-\d\d-\d\dT.*$/, "$1"),
      checks: JSON.parse(await readFile(join(reports, folder, "checks.json"), "utf8")),
    })),
  );
}

test.each([
  ["2025-11-25", ["ping", "server-initialize"]],
  ["2026-07-28", ["caching", "http-header-validation", "server-stateless"]],
])("revision %s passes every scenario that applies to a tool server", async (revision, itsOwn) => {
  const all = await runScenarios(revision);
  const scenarios = all
    .filter(({ name }) => !OTHER_FEATURES.test(name) && !NEEDS_SESSION.test(name))
    .filter(({ checks }) => !checks.some(({ id }) => id === NO_HEADER_ARGUMENTS));
  const faults = scenarios.flatMap(({ checks }) =>
    checks.filter(({ id, status }) => ["FAILURE", "WARNING"].includes(status) && !OTHER_CHECKS.test(id)),
  );
  expect(faults.map(({ id, errorMessage }) => `${id}: ${errorMessage}`)).toEqual([]);

  const passed = scenarios.filter(({ checks }) => checks.some(({ status }) => status === "SUCCESS"));
  expect(passed.map(({ name }) => name).toSorted()).toEqual([...inBoth, ...itsOwn].toSorted());
});
