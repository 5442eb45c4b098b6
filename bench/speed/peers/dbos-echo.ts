import { DBOS } from "@dbos-inc/dbos-sdk";
import express from "express";
import { Note } from "../instant-model.ts";
import { databaseUrl, serve } from "./serve.ts";

// DBOS polls once a second by default, for work and for results, which would measure only that wait.
const POLL_MS = 10;

const echo = DBOS.registerWorkflow((text: string) => DBOS.runStep(() => Promise.resolve(text), { name: "answer" }), {
  name: "echo",
});
DBOS.setConfig({ name: "bench", systemDatabaseUrl: databaseUrl, logLevel: "error" });
await DBOS.launch();
await DBOS.registerQueue("echo", { minPollingIntervalMs: POLL_MS });

async function queued(text: string): Promise<string> {
  const handle = await DBOS.startWorkflow(echo, { queueName: "echo" })(text);
  return handle.getResult({ pollingIntervalMs: POLL_MS });
}
const run = process.env.WAY === "queued" ? queued : echo;

serve((app) =>
  app.post("/", express.json(), async (request, response) => {
    response.json({ text: await run(Note.parse(request.body).text) });
  }),
);
