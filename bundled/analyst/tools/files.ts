import { sql } from "kysely";
import { z } from "zod";
import { defineTool, ToolError, type ToolContext } from "../../../sdk/index.ts";
import type { Tables } from "../tables.ts";

const MAX_FILE_LENGTH = 200_000;
const MAX_FILES = 1000;
const PAGE_LENGTH = 8000;

const Output = z.object({
  path: z.string(),
  content: z.string().optional(),
  characters: z.int().optional().describe("The whole file's length"),
  next_offset: z.int().optional().describe("Set if there is more to read"),
  files: z.array(z.object({ path: z.string(), characters: z.int() })).optional(),
});
type Output = z.infer<typeof Output>;

const Input = z
  .object({
    operation: z.enum(["read", "write", "list"]),
    path: z.string().max(300).default("").describe('Such as "reports/sales.md". For list: a folder, or empty for all.'),
    content: z.string().max(MAX_FILE_LENGTH).nullish().describe("For write: the whole new text"),
    offset: z.int32().min(0).max(MAX_FILE_LENGTH).default(0).describe("For read: the character to start from"),
  })
  // Checked here, so that nobody is asked to approve a write that cannot succeed.
  .superRefine(({ operation, path, content }, check) => {
    const refuse = (field: string, message: string): void => check.addIssue({ code: "custom", path: [field], message });
    if (/\p{Cc}/u.test(path) || partsOf(path).includes(".."))
      refuse("path", 'Must not hold ".." or control characters');
    if (operation !== "list" && partsOf(path).length === 0) refuse("path", "Must name a file");
    if (operation === "write" && content == null) refuse("content", "A write needs content");
  });

export const fileSystem = defineTool({
  name: "file_system_tool",
  description: `Read, write or list the text files in the workspace. A read gives ${PAGE_LENGTH} characters at a time. A person approves each write.`,
  kind: "write",
  input: Input,
  output: Output,
  approval: {
    when: ({ operation }) => operation === "write",
    summary: ({ path, content }) => `Write ${content?.length} characters to ${path}, replacing any file there`,
  },
  run({ operation, content, offset, ...input }, context) {
    const path = partsOf(input.path).join("/");
    if (operation === "list") return list(context, path);
    return operation === "read" ? read(context, path, offset) : write(context, path, content ?? "");
  },
});

function partsOf(path: string): string[] {
  const parts = path.trim().normalize("NFC").split(/[/\\]/);
  return parts.filter((part) => part !== "" && part !== ".");
}

const characters = sql<number>`length(content)`.as("characters");

function selectFiles({ db, tenant }: ToolContext) {
  return db.kysely<Tables>().selectFrom("taskfleet_sample.files").where("tenant", "=", tenant);
}

async function list(context: ToolContext, path: string): Promise<Output> {
  const files = await selectFiles(context)
    .select(["path", characters])
    .where((eb) => eb.fn<boolean>("starts_with", ["path", eb.val(path && `${path}/`)]))
    .orderBy("path")
    .execute();
  return { path, files };
}

async function read(context: ToolContext, path: string, offset: number): Promise<Output> {
  const file = await selectFiles(context)
    .select([sql<string>`substr(content, ${offset + 1}, ${PAGE_LENGTH})`.as("content"), characters])
    .where("path", "=", path)
    .executeTakeFirst();
  if (!file) throw new ToolError(`The workspace has no file ${path}`, { code: "not_found" });
  const end = offset + PAGE_LENGTH;
  return { path, ...file, next_offset: end < file.characters ? end : undefined };
}

async function write(context: ToolContext, path: string, content: string): Promise<Output> {
  const { tenant } = context;
  const db = context.db.kysely<Tables>();
  // Without this lock, two writes could each count one file fewer than the limit, and both add theirs.
  await sql`select pg_advisory_xact_lock(hashtextextended('taskfleet_sample.files/' || ${tenant}, 0))`.execute(db);
  const otherFiles = selectFiles(context)
    .select(({ fn }) => fn.countAll().as("count"))
    .where("path", "<>", path);
  const written = await db
    .insertInto("taskfleet_sample.files")
    .columns(["tenant", "path", "content"])
    .expression(
      db
        .selectNoFrom((eb) => [eb.val(tenant).as("tenant"), eb.val(path).as("path"), eb.val(content).as("content")])
        .where(otherFiles, "<", MAX_FILES),
    )
    .onConflict((conflict) =>
      conflict
        .columns(["tenant", "path"])
        .doUpdateSet((eb) => ({ content: eb.ref("excluded.content"), updated_at: sql`now()` })),
    )
    .returning(characters)
    .executeTakeFirst();
  if (!written) throw new ToolError(`The workspace is full: it holds ${MAX_FILES} files`, { code: "workspace_full" });
  return { path, ...written };
}
