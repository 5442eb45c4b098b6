import { z } from "zod";
import { defineTool, ToolError, type ToolContext } from "../../../sdk/index.ts";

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

async function list({ db, tenant }: ToolContext, path: string): Promise<Output> {
  const { rows } = await db.query<{ path: string; characters: number }>(
    `select path, length(content) as characters from taskfleet_sample.files
     where tenant = $1 and starts_with(path, $2) order by path`,
    [tenant, path && `${path}/`],
  );
  return { path, files: rows };
}

async function read({ db, tenant }: ToolContext, path: string, offset: number): Promise<Output> {
  const { rows } = await db.query<{ content: string; characters: number }>(
    `select substr(content, $3, $4) as content, length(content) as characters
     from taskfleet_sample.files where tenant = $1 and path = $2`,
    [tenant, path, offset + 1, PAGE_LENGTH],
  );
  const [file] = rows;
  if (!file) throw new ToolError(`The workspace has no file ${path}`, { code: "not_found" });
  const end = offset + PAGE_LENGTH;
  return { path, ...file, next_offset: end < file.characters ? end : undefined };
}

async function write({ db, tenant }: ToolContext, path: string, content: string): Promise<Output> {
  // Writes take turns, so that the count holds.
  await db.query("select pg_advisory_xact_lock(hashtextextended('taskfleet_sample.files/' || $1, 0))", [tenant]);
  const { rows } = await db.query<{ characters: number }>(
    `insert into taskfleet_sample.files (tenant, path, content) select $1, $2, $3
     where (select count(*) from taskfleet_sample.files where tenant = $1 and path <> $2) < $4
     on conflict (tenant, path) do update set content = excluded.content, updated_at = now()
     returning length(content) as characters`,
    [tenant, path, content, MAX_FILES],
  );
  if (!rows[0]) throw new ToolError(`The workspace is full: it holds ${MAX_FILES} files`, { code: "workspace_full" });
  return { path, ...rows[0] };
}
