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

serve((app) =>
  app.post("/", express.json(), async (request, response) => {
    const handle = await DBOS.startWorkflow(echo, { queueName: "echo" })(Note.parse(request.body).text);
    response.json({ text: await handle.getResult({ pollingIntervalMs: POLL_MS }) });
  }),
);
