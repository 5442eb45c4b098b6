import { readdirSync, readFileSync, statSync } from "node:fs";
import { readFile, stat } from "node:fs/promises";
import { join, relative, resolve, sep } from "node:path";
import { fileURLToPath } from "node:url";
import { legacyHookDecode } from "@exodus/bytes/encoding-lite.js";
import { parse } from "yaml";
import { z } from "zod";
import { ToolError, type Agent, type Skill } from "../../../sdk/index.ts";
import { describeIssues, messageOf, SetupError } from "../../../shared/errors.ts";

const MAX_FILE_BYTES = 256 * 1024;
const HEADER = /^\s*---[^\S\n]*\n(?<header>.*?)\n---[^\S\n]*(?:\n|$)(?<body>.*)$/s;

const Header = z.object({
  name: z.string().regex(/^(?=.{1,64}$)[a-z0-9]+(-[a-z0-9]+)*$/, "Expected 1 to 64 lower-case letters, digits or -"),
  description: z.string().trim().min(1).max(1024),
});

/** Reads and checks an agent's skills. A mistake is a SetupError that names the file. */
export function loadSkills(agent: Agent): Skill[] {
  const skills = (agent.skills ?? []).flatMap((given) => {
    const folder = given instanceof URL ? fileURLToPath(given) : resolve(given);
    const own = skillIn(folder);
    const found = own ? [own] : entriesOf(folder).flatMap((name) => skillIn(join(folder, name)) ?? []);
    if (found.length > 0) return found;
    throw new SetupError(
      `Agent "${agent.name}" has no skill at ${folder}: name a folder with a SKILL.md, or its parent`,
    );
  });
  const twice = skills.find(({ name }, index) => skills.findIndex((other) => other.name === name) < index);
  if (twice) throw new SetupError(`Agent "${agent.name}" has two skills named "${twice.name}". Rename or remove one.`);
  return skills;
}

function skillIn(folder: string): Skill | undefined {
  const main = entriesOf(folder).find((name) => name.toLowerCase() === "skill.md");
  if (main === undefined) return undefined;
  const { name, description, body } = readMain(join(folder, main));
  // Links are left out, so that nothing outside the folder can be read.
  const files = readdirSync(folder, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => relative(folder, join(entry.parentPath, entry.name)).replaceAll(sep, "/"))
    .filter((path) => path !== main && !/(^|\/)(\.|node_modules\/)/.test(path))
    .toSorted();

  async function read(asked = ""): Promise<string> {
    const file = asked.replace(/^\.\//, "");
    if (file === "" || file === main) return body;
    const refuse = (why: string) => new ToolError(`The skill ${name} ${why}`, { code: "unreadable_file" });
    if (!files.includes(file)) throw refuse(`has no file "${file}". It has: ${files.join(", ") || "none"}`);
    const path = join(folder, file);
    if ((await stat(path)).size > MAX_FILE_BYTES)
      throw refuse(`cannot show ${file}, which is over ${MAX_FILE_BYTES} bytes`);
    const text = legacyHookDecode(await readFile(path));
    if (text.includes("\0")) throw refuse(`cannot show ${file}, which is not text`);
    return text;
  }
  return { name, description, files, read };
}

function readMain(path: string): z.infer<typeof Header> & { body: string } {
  const mistake = (what: string) => new SetupError(`${path}: ${what}`);
  if (statSync(path).size > MAX_FILE_BYTES)
    throw mistake(`it is over ${MAX_FILE_BYTES} bytes. Move detail to other files.`);
  const { header, body = "" } =
    HEADER.exec(legacyHookDecode(readFileSync(path)).replaceAll(/\r\n?/g, "\n"))?.groups ?? {};
  if (header === undefined) throw mistake("it must begin with a name and a description between two lines of ---");
  let fields: unknown;
  try {
    fields = parse(header, { schema: "failsafe" });
  } catch (error) {
    throw mistake(
      `its header is not YAML (${messageOf(error).split(":\n")[0]}). Put quotes round a value that holds ": ".`,
    );
  }
  const { data, error } = Header.safeParse(fields);
  if (error) throw mistake(describeIssues(error));
  return { ...data, body: body.trim() };
}

function entriesOf(folder: string): string[] {
  return statSync(folder, { throwIfNoEntry: false })?.isDirectory() ? readdirSync(folder).toSorted() : [];
}
