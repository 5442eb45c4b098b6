#!/usr/bin/env node
import { loadEnvironment } from "../launcher/environment.ts";
import { exitOnFailure } from "./failure.ts";
import { program } from "./program.ts";

await exitOnFailure(async () => {
  // In a hook, so that a broken langgraph.json does not stop --help.
  program.hook("preAction", () => loadEnvironment(process.env));
  await program.parseAsync();
});
