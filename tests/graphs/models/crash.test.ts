import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, onTestFinished, test } from "vitest";
import { createClient } from "../../../sdk/client/index.ts";
import { ended, notesOf } from "../../support/notes.ts";
import { projectFolder, runCommand, startProcess } from "../../support/processes.ts";
import { startScriptedAnthropic } from "../../support/scripted-anthropic.ts";
import { createServices } from "../../support/services.ts";

const config = fileURLToPath(new URL("crash.config.ts", import.meta.url));

test("a graph's own model is not asked again after a crash, and its trace replays with no key", async () => {
  const claude = await startScriptedAnthropic([{ reasoning: "A rhyme", text: "Roses" }, "Violets"]);
  const services = await createServices();
  onTestFinished(() => claude.stop());
  onTestFinished(() => services.stop());
  const start = async (more: object) => {
    const env = { ANTHROPIC_API_KEY: "key", MODEL_URL: claude.url, TASKFLEET_LEASE_MS: "1500", ...more };
    const role = await startProcess(["start"], { services, config, env });
    return { role, client: createClient({ url: role.gatewayUrl! }) };
  };

  await runCommand(["migrate"], { services, config, env: { ANTHROPIC_API_KEY: "key" } });
  const first = await start({ DIES: "1" });
  const { id } = await first.client.submit({ agent: "poet", text: "A line" });
  await first.role.exited;
  const { client } = await start({});
  expect(await ended(client, id)).toMatchObject({ text: "Violets", usage: { modelCalls: 2 } });
  expect(await notesOf({ settings: services }, id)).toEqual(["Roses"]);
  // The server checks the signature of the thinking that goes back to it.
  expect(claude.requests[1].body.messages[1].content).toMatchObject([{ thinking: "A rhyme" }, { text: "Roses" }]);

  const folder = await projectFolder({ "trace.json": JSON.stringify(await client.trace(id)) });
  const replayed = await runCommand(["replay", join(folder, "trace.json")], { config });
  expect(replayed).toMatchObject({ code: 0, stdout: expect.stringContaining("The replay matches") });
  expect(claude.requests).toHaveLength(2);
});
