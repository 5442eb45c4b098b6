import { once } from "node:events";
import { createServer } from "node:net";
import { afterAll, beforeAll, test } from "vitest";
import { runCommand, projectFolder } from "../support/processes.ts";
import { createServices } from "../support/services.ts";

let services, unmigrated, takenPort;
const occupant = createServer((socket) => socket.destroy());

beforeAll(async () => {
  [services, unmigrated] = await Promise.all([createServices(), createServices()]);
  await runCommand(["migrate"], { services });
  await once(occupant.listen(0, "127.0.0.1"), "listening");
  takenPort = String((occupant.address() as { port: number }).port);
});
afterAll(async () => {
  occupant.close();
  await Promise.all([services.stop(), unmigrated.stop()]);
});

const wrongPassword = (url) => Object.assign(new URL(url), { password: "hunter2" }).href;

const mistakes = {
  "a port in use": () => [["start"], { services, env: { PORT: takenPort } }, /in use.*set PORT/],
  "a wrong Postgres password": () => [
    ["gateway"],
    { services, env: { DATABASE_URL: wrongPassword(services.databaseUrl) } },
    /password authentication failed.*check DATABASE_URL/,
  ],
  "a Redis URL that leads to another server": () => [
    ["gateway"],
    { services, env: { REDIS_URL: `redis://127.0.0.1:${takenPort}` } },
    /check REDIS_URL/,
  ],
  "a database that was never migrated": () => [["start"], { services: unmigrated }, /run "taskfleet migrate"/],
  "a role with nothing to join": () => [["gateway"], {}, /Run "taskfleet start", or set DATABASE_URL and REDIS_URL/],
  "a bad value in .env": async () => [
    ["start"],
    { cwd: await projectFolder({ ".env": "TASKFLEET_LEASE_MS=10s" }) },
    /^TASKFLEET_LEASE_MS is "10s"/,
  ],
  "a missing config file": () => [["start"], { config: "absent.ts" }, /absent\.ts\. Correct TASKFLEET_CONFIG/],
  "a model with no key": () => [["start"], { env: { TASKFLEET_MODEL: "openai:gpt" } }, /set OPENAI_API_KEY/],
  "an unknown agent": () => [["worker", "--agents", "echo, ecko"], { services }, /unknown agent "ecko".*echo/],
  "a bad concurrency": () => [["worker", "--concurrency", "0"], {}, /--concurrency.*from 1/],
};

test.concurrent.for(Object.keys(mistakes))(
  "%s stops the start with one line that names the fix",
  async (name, { expect }) => {
    const [args, options, line] = await mistakes[name]();
    const { code, stdout, stderr } = await runCommand(args, options);

    expect(stderr.trimEnd().split("\n")).toEqual([expect.stringMatching(line)]);
    expect(stderr).not.toContain("hunter2");
    expect({ code, stdout }).toEqual({ code: 1, stdout: "" });
  },
);
