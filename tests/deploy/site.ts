import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, onTestFailed, onTestFinished } from "vitest";
import { isListening } from "../../apps/launcher/services/ports.ts";
import type { Client } from "../../sdk/client/index.ts";
import { ended, notesOf, pendingApprovals } from "../support/notes.ts";

export const infra = join(import.meta.dirname, "..", "..", "infra");
export const shopConfig = join(import.meta.dirname, "shop.config.ts");

/** Gives its stdout, and throws with its stderr if it fails. */
export async function run(program: string, ...args: string[]): Promise<string> {
  return (await promisify(execFile)(program, args)).stdout;
}

/** A server on loopback, for one test. */
export async function serve(port: number, program: string, ...args: string[]): Promise<void> {
  const server = spawn(program, args);
  const closed = once(server, "close");
  let output = "";
  for (const stream of [server.stdout, server.stderr]) stream.on("data", (text) => (output += text));
  onTestFailed(() => console.error(`Output of ${program}:\n${output.slice(-4_000)}`));
  onTestFinished(async () => {
    server.kill("SIGKILL");
    await closed;
  });
  await expect.poll(() => isListening(port)).toBe(true);
}

/** A self-signed certificate for localhost, in `folder`. */
export async function makeCertificate(folder: string) {
  const [cert, key] = [join(folder, "localhost.crt"), join(folder, "localhost.key")];
  const subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"];
  await run(
    "openssl",
    "req",
    "-x509",
    "-newkey",
    "rsa:2048",
    "-nodes",
    "-days",
    "1",
    ...subject,
    "-out",
    cert,
    "-keyout",
    key,
  );
  return { cert, key };
}

/** Takes orders through a write, an approval and a delegation to a graph, all at once. */
export async function placeOrders(client: Client, databaseUrl: string, count: number): Promise<void> {
  const order = async (text: string) => {
    const { id } = await client.submit({ agent: "shop", text, wait: true });
    await client.approve((await pendingApprovals(client, id))[0]!.id);
    expect(await ended(client, id)).toMatchObject({ state: "completed", text: `packed ${text}`, attempts: 1 });
    expect(await notesOf({ settings: { databaseUrl } }, id)).toEqual([`ordered ${text}`, `paid ${text}`]);
  };
  await Promise.all(Array.from({ length: count }, (_, index) => order(String(index))));
}
