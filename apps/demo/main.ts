import { styleText } from "node:util";
import { bundledConfig } from "../../bundled/index.ts";
import { converse } from "../cli/client/converse.ts";
import type { Keyboard } from "../cli/client/prompts.ts";
import { exitOnFailure } from "../cli/failure.ts";
import { loadEnvFile } from "../launcher/environment.ts";
import { startFleet } from "../launcher/testing.ts";
import { scenes } from "./scenes.ts";

/** Types a scene's replies in the user's place. */
function scriptedKeyboard([...replies]: string[]): Keyboard {
  return {
    read(prompt) {
      const reply = replies.shift();
      console.log(`${prompt}${reply ?? ""}`);
      return Promise.resolve(reply);
    },
    close() {},
  };
}

await exitOnFailure(async () => {
  loadEnvFile(".env", process.env);
  console.log("Starting a throw-away fleet...");
  const { client, stop } = await startFleet(bundledConfig, { env: process.env });
  try {
    for (const { agent, shows, text, replies = [] } of scenes) {
      console.log(`\n${styleText("bold", `${agent}: ${shows}`)}\n> ${text}`);
      const { id } = await client.submit({ agent, text });
      const { state, error } = await converse(client, id, { verbose: true, keyboard: scriptedKeyboard(replies) });
      if (state === "completed") continue;
      console.error(`The task is ${state}. ${error?.message ?? ""}`);
      process.exitCode = 1;
    }
  } finally {
    await stop();
  }
});
