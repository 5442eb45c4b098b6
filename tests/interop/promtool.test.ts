import { execFileSync, spawnSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { parse } from "yaml";
import { scratchFolder } from "../support/services.ts";
import { startDeskProcesses } from "../observability/desk-processes.ts";

const folder = await scratchFolder();
const program = spawnSync("promtool", ["--version"]).status === 0 ? "promtool" : unpackPromtool();

/** From Debian's or Ubuntu's package, without installing it: that would start a Prometheus. */
function unpackPromtool(): string {
  const script = `
    apt-cache show prometheus >/dev/null 2>&1 || apt-get update
    apt-get download promtool || apt-get download prometheus
    dpkg-deb --extract ./*.deb .`;
  execFileSync("sh", ["-ec", script], { cwd: folder, stdio: "pipe" });
  return join(folder, "usr/bin/promtool");
}

function expectAccepted(args: string[], input?: string): void {
  const { status, stdout, stderr } = spawnSync(program, args, { input, encoding: "utf8" });
  expect(status, stdout + stderr).toBe(0);
}

const fleet = await startDeskProcesses();
afterAll(() => fleet.stop());
await fleet.client.submit({ text: "Hello", wait: true });
const scraped = await fleet.scrape();

const dashboard = JSON.parse(readFileSync("infra/grafana/taskfleet.json", "utf8"));
const queries: string[] = dashboard.panels.flatMap(({ targets }) => targets.map(({ expr }) => expr));

test("promtool accepts each role's metrics", () => {
  for (const text of scraped) {
    expect(text).toContain("taskfleet_");
    expectAccepted(["check", "metrics"], text);
  }
});

test("promtool accepts the scrape config and the rules, and each alert fires when it should", () => {
  expectAccepted(["check", "config", "infra/prometheus/prometheus.yaml"]);
  expectAccepted(["test", "rules", "tests/interop/alerts.test.yaml"]);
});

test("promtool accepts the dashboard's queries", () => {
  const rules = queries.map((expr, place) => ({
    record: `q${place}`,
    expr: expr.replaceAll("$__rate_interval", "1m"),
  }));
  const file = join(folder, "dashboard.yaml");
  writeFileSync(file, JSON.stringify({ groups: [{ name: "dashboard", rules }] }));
  expectAccepted(["check", "rules", file]);
});

test("the dashboard and the rules name only metrics that exist", () => {
  const alerts = parse(readFileSync("infra/prometheus/alerts.yaml", "utf8")).groups[0].rules.map(({ expr }) => expr);
  const named = [...queries, ...alerts].flatMap(
    (query: string) => query.match(/(taskfleet|nodejs|process)_\w+/g) ?? [],
  );
  expect(named.length).toBeGreaterThan(queries.length);
  for (const name of named) expect(scraped.join("")).toContain(`# TYPE ${name.replace(/_(bucket|count)$/, "")} `);
});
