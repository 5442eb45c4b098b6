#!/usr/bin/env node
import { loadEnvFile } from "../launcher/environment.ts";
import { exitOnFailure } from "./failure.ts";
import { program } from "./program.ts";

await exitOnFailure(async () => {
  loadEnvFile(".env", process.env);
  await program.parseAsync();
});
