import { createInterface } from "node:readline";
import { GatewayError, parseExactJson, type Approval, type Client } from "../../../sdk/client/index.ts";
import { allowedDecisionsOf, Metadata, roleOf } from "../../../sdk/client/schemas.ts";
import { callOf } from "./approvals.ts";
import { note } from "./print.ts";

export interface Keyboard {
  /** The next line, or undefined at the end of the input. */
  read(prompt: string): Promise<string | undefined>;
  close(): void;
}

/** Lines that are typed ahead, or piped in, wait for their prompts. */
export function openKeyboard(): Keyboard {
  const terminal = createInterface({ input: process.stdin, output: process.stderr, prompt: "" });
  const lines = terminal[Symbol.asyncIterator]();
  let open = process.stdin.isTTY;
  terminal.on("close", () => (open = false));
  // In raw mode the terminal sends no signal for Ctrl-C.
  terminal.on("SIGINT", () => process.kill(process.pid, "SIGINT"));
  return {
    async read(prompt) {
      terminal.setPrompt(prompt);
      if (open) terminal.prompt();
      const line = await lines.next();
      if (line.done && process.stdin.isTTY) note("");
      return line.done ? undefined : line.value.trim();
    },
    close: () => terminal.close(),
  };
}

export async function readText(keyboard: Keyboard): Promise<string | undefined> {
  for (;;) {
    const line = await keyboard.read("> ");
    if (line !== "") return line;
  }
}

const CHOICES = { approve: "[y]es", reject: "[n]o", edit: "[e]dit", resolve: "[a]nswer in the tool's place" };

/** Asks until a decision is accepted. Resolves with false if the input ends first. */
export async function promptForDecision(client: Client, keyboard: Keyboard, approval: Approval): Promise<boolean> {
  const { id, kind } = approval;
  note(`${approval.summary}\n  ${callOf(approval)}`);
  const role = roleOf(approval.by);
  if (role !== undefined) note(`  It is for the role ${role} to decide.`);
  if (approval.editable?.length) note(`  Only these can be edited: ${approval.editable.join(", ")}`);
  const allowed: string[] = allowedDecisionsOf(approval);
  const choices = Object.entries(CHOICES).flatMap(([decision, words]) => (allowed.includes(decision) ? words : []));
  const prompt =
    kind === "call"
      ? `Approve? ${choices.join(", ")}: `
      : "Its outcome is unknown. Run it again? [y]es, [n]o, it was [d]one: ";
  for (;;) {
    const choice = (await keyboard.read(prompt))?.toLowerCase();
    if (choice === undefined) return false;
    try {
      if (choice === "y" || choice === "yes") await client.approve(id);
      else if (choice === "n" || choice === "no") {
        await client.reject(id, { comment: (await keyboard.read("Why? (optional) ")) || undefined });
      } else if (kind === "call" && (choice === "e" || choice === "edit")) {
        await client.approve(id, { arguments: await readObject(keyboard, "Its arguments, as JSON: ") });
      } else if (kind === "call" && (choice === "a" || choice === "answer")) {
        const answer = await keyboard.read("Your answer: ");
        if (!answer) continue;
        await client.resolve(id, answer);
      } else if (kind === "outcome" && (choice === "d" || choice === "done")) {
        await client.resolve(id, await readObject(keyboard, "What it returned, as JSON: "));
      } else continue;
      return true;
    } catch (error) {
      if (!(error instanceof SyntaxError || (error instanceof GatewayError && error.status === 400))) throw error;
      note(error.message);
    }
  }
}

async function readObject(keyboard: Keyboard, prompt: string): Promise<Record<string, unknown>> {
  const { data } = Metadata.safeParse(parseExactJson((await keyboard.read(prompt)) ?? ""));
  if (!data) throw new SyntaxError("It must be a JSON object.");
  return data;
}
