import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, describe, expect, test } from "vitest";
import { readTraceparent } from "../../shared/observability/index.ts";
import { readSettings } from "../../shared/settings/index.ts";
import { runCommand } from "../support/processes.ts";
import { startReceiver } from "../support/receiver.ts";
import { scratchFolder } from "../support/services.ts";
import { deskConfig, startDeskProcesses } from "./desk-processes.ts";

const TRACE = "4bf92f3577b34da6a3ce929d0e0e4736";
const CALLER = "00f067aa0ba902b7";
const SECRET = "my card is 4111";

const receiver = await startReceiver();
const [collector, hook] = [receiver.endpoint(), receiver.endpoint()];
const fleet = await startDeskProcesses({
  OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: collector.url,
  OTEL_EXPORTER_OTLP_PROTOCOL: "http/json",
  OTEL_BSP_SCHEDULE_DELAY: "50",
  TASKFLEET_LOG_LEVEL: "debug",
});
afterAll(() => (receiver.stop(), fleet.stop()));

const sent = await fetch(`${fleet.url}/api/tasks`, {
  method: "POST",
  headers: { "content-type": "application/json", traceparent: `00-${TRACE}-${CALLER}-01` },
  body: JSON.stringify({ text: SECRET, webhook: { url: hook.url }, wait: true }),
});
const task = await sent.json();

function exported() {
  return collector.posts
    .flatMap(({ body }) => body.resourceSpans)
    .flatMap(({ resource, scopeSpans }) => {
      const service = resource.attributes.find(({ key }) => key === "service.name").value.stringValue;
      return scopeSpans.flatMap(({ spans }) => spans).map((span) => ({ ...span, service }));
    });
}

/** Each exported span under this one, as a path of `/name (role)`. */
function pathsUnder(parent: string, above = ""): string[] {
  return exported()
    .filter(({ traceId, parentSpanId }) => traceId === TRACE && parentSpanId === parent)
    .flatMap(({ service, name, spanId }) => {
      const path = `${above}/${name} (${service.replace("taskfleet-", "")})`;
      return [path, ...pathsUnder(spanId, path)];
    });
}

describe("one trace id", () => {
  const root = "/submit desk (gateway)/invoke_agent desk (worker)";
  const run = `${root}/invoke_agent filer (worker)/run filer (worker)`;

  test("joins the caller's span to those of three processes and to the webhook", async () => {
    expect(task).toMatchObject({ state: "completed", traceId: TRACE });
    await expect
      .poll(() => pathsUnder(CALLER), { timeout: 15_000 })
      .toEqual(
        expect.arrayContaining([
          `${root}/queue desk (worker)`,
          `${run}/chat offline (worker)`,
          `${run}/execute_tool file (worker)/tools/call file (tools)`,
          `${root}/webhook task.completed (worker)`,
        ]),
      );
    expect(pathsUnder(CALLER), "no span is left unconnected").toHaveLength(exported().length);
    const posted = exported().find(({ name }) => name === "webhook task.completed");
    expect(hook.posts.at(-1)?.headers.traceparent).toBe(`00-${TRACE}-${posted.spanId}-01`);
    expect(collector.posts.map(({ raw }) => raw).join()).not.toContain(SECRET);
  });

  test("is in the log of each, and the message is not", async () => {
    for (const { output } of Object.values(fleet.roles)) {
      await expect.poll(output).toContain(`"traceId":"${TRACE}"`);
      expect(output()).not.toContain(SECRET);
    }
  });

  test.each(["", "nonsense", `00-${"0".repeat(32)}-${CALLER}-01`, `ff-${TRACE}-${CALLER}-01`])(
    "is not taken from the traceparent %j",
    (header) => expect(readTraceparent(header)).toEqual({}),
  );

  test("is exported only when the standard settings ask for it", () => {
    const endpoint = { OTEL_EXPORTER_OTLP_ENDPOINT: "http://127.0.0.1:4318/" };
    expect(readSettings(endpoint).otlp).toMatchObject({ url: "http://127.0.0.1:4318/v1/traces", sampleRatio: 1 });
    const sampled = { OTEL_TRACES_SAMPLER: "parentbased_traceidratio", OTEL_TRACES_SAMPLER_ARG: "0.1" };
    expect(readSettings({ ...endpoint, ...sampled }).otlp?.sampleRatio).toBe(0.1);
    for (const off of [{}, { ...endpoint, OTEL_SDK_DISABLED: "TRUE" }, { ...endpoint, OTEL_TRACES_EXPORTER: "none" }]) {
      expect(readSettings(off).otlp).toBeUndefined();
    }
  });
});

test("each role counts its own part for Prometheus", async () => {
  const [gateway, tools, worker] = await fleet.scrape();
  expect(gateway).toContain('taskfleet_tasks_submitted_total{agent="desk"} 1\n');
  expect(tools).toContain('taskfleet_tool_call_seconds_count{tool="file",status="ok"} 1\n');
  expect(worker).toContain('taskfleet_tasks_ended_total{agent="filer",state="completed"} 1\n');
});

describe("the commands", () => {
  const env = { TASKFLEET_URL: fleet.url };

  test("migrate and gateway print JSON", () => {
    expect(JSON.parse(fleet.migrated.stdout).applied).toContain("001-fleet");
    expect(fleet.roles.gateway.output()).toContain(JSON.stringify({ gatewayUrl: fleet.url }));
  });

  test.concurrent("trace draws a waterfall", async () => {
    const { stdout } = await runCommand(["trace", task.id, "--waterfall"], { env });
    expect(stdout).toMatch(/^task desk .*█[^]*^ {2}task filer [^]*^ {6}tool file /m);
  });

  test.concurrent("replay matches what trace wrote, saved as UTF-16 too, until the agent changes", async () => {
    const file = join(await scratchFolder(), "new", "trace.json");
    expect(await runCommand(["trace", task.id, "--out", file], { env })).toMatchObject({ code: 0 });
    await writeFile(file, `\uFEFF${(await readFile(file, "utf8")).replaceAll("\n", "\r\n")}`, "utf16le");
    const [same, changed] = await Promise.all([
      runCommand(["replay", file, "--json"], { config: deskConfig }),
      runCommand(["replay", file], { config: deskConfig, env: { DESK_GREETING: "Good day" } }),
    ]);
    expect([same.code, JSON.parse(same.stdout)]).toMatchObject([0, { matches: true, tasks: 2 }]);
    expect(changed.code).toBe(1);
    expect(changed.stdout).toContain(`  - answer: Hello. Filed ${SECRET}\n  + answer: Good day. Filed ${SECRET}\n`);
  });

  test.concurrent("replay tells a file that is no trace from a difference", async () => {
    const file = join(await scratchFolder(), "task.json");
    await writeFile(file, JSON.stringify(task));
    expect(await runCommand(["replay", file])).toMatchObject({
      code: 2,
      stderr: `${file} cannot be read as a trace from "taskfleet trace": it has no "version" and "spans"\n`,
    });
  });
});
