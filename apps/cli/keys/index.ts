import { InvalidArgumentError, Option, type Command } from "commander";
import { Scope } from "../../../sdk/client/access.ts";
import { Identifier } from "../../../sdk/client/requests.ts";
import type { NewKey } from "../../launcher/keys.ts";
import { nameList } from "../name-list.ts";

interface AsJson {
  json?: boolean;
}

export function addKeyCommands(program: Command): void {
  const keys = program.command("keys").description("create, list and revoke API keys, on the database itself");
  keys
    .command("create")
    .description("make a key, which is shown this once")
    .option("--tenant <name>", "whose tasks it sends and sees", identifier, "default")
    .addOption(
      new Option("--scopes <a,b>", `any of ${Scope.options.join(", ")}`).argParser(scopes).default(["tasks"], "tasks"),
    )
    .option("--roles <a,b>", "with the scope approve: the roles whose approvals it may decide", roles)
    .option("--agents <a,b>", "only these agents, the first by default", nameList)
    .option("--name <name>", "what its decisions are recorded under; default: its id", identifier)
    .option("--json", "print {id, key}")
    .action(async (options: NewKey & AsJson) => (await import("./commands.ts")).createKeyCommand(options));
  keys
    .command("list")
    .description("list keys, oldest first")
    .option("--tenant <name>", "only this tenant's", identifier)
    .option("--json", "print {items}")
    .action(async (options: { tenant?: string } & AsJson) => (await import("./commands.ts")).listKeysCommand(options));
  keys
    .command("revoke")
    .description("end a key, its browser tokens and its open streams")
    .argument("<id>", "the key's id, or the key itself")
    .option("--json", "print the result as JSON")
    .action(async (id: string, options: AsJson) => (await import("./commands.ts")).revokeKeyCommand(id, options));
}

function identifier(value: string): string {
  const { data } = Identifier.safeParse(value.trim().normalize());
  if (data === undefined) throw new InvalidArgumentError("It must be 1 to 256 printable characters.");
  return data;
}

/** Only commas part them, since a company's role may have a space in its name. */
function roles(value: string): string[] {
  const names = value.split(/[,，]/).filter((name) => name.trim() !== "");
  if (names.length === 0) throw new InvalidArgumentError("It must name at least one.");
  return [...new Set(names.map(identifier))];
}

function scopes(value: string): Scope[] {
  const { data } = Scope.array().safeParse(nameList(value.toLowerCase()));
  if (!data) throw new InvalidArgumentError(`The scopes are ${Scope.options.join(", ")}.`);
  return data;
}
