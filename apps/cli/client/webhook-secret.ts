import { InvalidArgumentError, type Command } from "commander";
import type { Client, WebhookSecret } from "../../../sdk/client/index.ts";
import { MAX_OVERLAP_SECONDS } from "../../../sdk/client/webhooks.ts";
import { localTime, note, print, printJson, type Output } from "./print.ts";
import { BASIC_EXIT_CODES_HELP, withClient } from "./run.ts";

interface Options extends Output {
  deployment?: boolean;
  overlap?: number;
}

const UNIT_SECONDS: Record<string, number | undefined> = { s: 1, m: 60, h: 3_600, d: 86_400 };

export function addWebhookSecretCommands(program: Command): void {
  const parent = program
    .command("webhook-secret")
    .description("show and rotate the secret that signs webhooks")
    .addHelpText("afterAll", BASIC_EXIT_CODES_HELP);
  const add = (name: string, description: string, act: (client: Client, options: Options) => Promise<WebhookSecret>) =>
    parent
      .command(name)
      .description(description)
      .option("--deployment", "that of the standing webhooks, and not the tenant's")
      .option("--json", "print {secret, previous}")
      .action(withClient(async (client, options: Options) => show(await act(client, options), options)));

  add("show", "print the secret", (client, { deployment }) => client.readWebhookSecret({ deployment }));
  add("rotate", "make a new secret, and print it", (client, { deployment, overlap }) =>
    client.rotateWebhookSecret({ deployment, overlapSeconds: overlap }),
  ).option(
    "--overlap <time>",
    "how long the old one signs too, such as 90m or 7d, or 0 for a leak; default: 24h",
    span,
  );
  add("end-previous", "stop signing with all but the newest secret, and print that", (client, { deployment }) =>
    client.endPreviousWebhookSecrets({ deployment }),
  );
}

function show({ secret, previous }: WebhookSecret, { json }: Output): void {
  if (json) return printJson({ secret, previous });
  print(secret);
  for (const { endsAt } of previous) {
    note(`A previous secret signs too, until ${endsAt === null ? "you end it" : localTime(endsAt)}.`);
  }
}

/** In seconds. A bare number other than 0 is refused, since whoever types 24 hardly means seconds. */
function span(text: string): number {
  if (text.trim() === "0") return 0;
  const [, amount, unit = ""] = /^(\d+) ?([smhd])$/.exec(text.trim().toLowerCase()) ?? [];
  const seconds = Number(amount) * (UNIT_SECONDS[unit] ?? NaN);
  if (seconds <= MAX_OVERLAP_SECONDS) return seconds;
  throw new InvalidArgumentError("It must be 0, or a time of up to 30d with its unit, such as 30s, 90m, 24h or 7d.");
}
