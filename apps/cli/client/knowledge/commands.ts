import { readdir, stat } from "node:fs/promises";
import { join, relative, resolve, sep } from "node:path";
import { GatewayError, type AddedDocument, type Client, type KnowledgeDocument } from "../../../../sdk/client/index.ts";
import { brief, localTime, note, print, printJson, printPage } from "../print.ts";
import { EXIT } from "../run.ts";
import type { ListOptions } from "../tasks.ts";

/** What a command did to each of its arguments. One that fails is named, and the rest go on. */
interface Report<Item> {
  items: Item[];
  failed: { source: string; error: string }[];
}

export async function addCommand(client: Client, paths: string[], { json }: { json?: boolean }): Promise<number> {
  const { isDocument, readDocument } = await import("./read-document.ts");
  const report: Report<AddedDocument> = { items: [], failed: [] };

  async function add(path: string): Promise<void> {
    const source = sourceOf(path);
    await attempt(report, source, async () => {
      if ((await stat(path)).isDirectory()) return addFolder(path);
      const added = await client.addDocument({ source, ...(await readDocument(path)) });
      report.items.push(added);
      if (!json) print(`${added.change} ${source} (${added.passages} passage${added.passages === 1 ? "" : "s"})`);
      if (added.note) note(`${source}: ${added.note}`);
    });
  }

  async function addFolder(folder: string): Promise<void> {
    const entries = await readdir(folder, { withFileTypes: true });
    for (const entry of entries.toSorted((a, b) => a.name.localeCompare(b.name))) {
      const path = join(folder, entry.name);
      if (entry.name.startsWith(".") || entry.name === "node_modules") continue;
      if (entry.isDirectory() || isDocument(path)) await add(path);
      else note(`Skipped ${sourceOf(path)}: it is not Markdown, text, CSV, HTML, PDF, DOCX or XLSX`);
    }
  }

  for (const path of paths) await add(path);
  if (report.items.length + report.failed.length > 0) return conclude(report, json);
  note(`There is no document in ${paths.join(", ")}`);
  conclude(report, json);
  return EXIT.failed;
}

export async function listCommand(client: Client, { json, ...paging }: ListOptions): Promise<void> {
  const page = await client.documents(paging);
  if (json) return printJson(page);
  printPage(page, "No documents. Add some with: taskfleet knowledge add <file or folder>", {
    SOURCE: ({ source }) => source,
    PASSAGES: ({ passages }) => String(passages),
    ADDED: ({ addedAt }) => localTime(addedAt),
    TITLE: ({ title }) => brief(title ?? ""),
  });
}

/** Takes a source as it is listed, or any path to its file. */
export async function removeCommand(client: Client, sources: string[], { json }: { json?: boolean }): Promise<number> {
  const report: Report<KnowledgeDocument> = { items: [], failed: [] };
  for (const source of sources) {
    await attempt(report, source, async () => {
      const removed = await client.removeDocument(source).catch((error: unknown) => {
        if (error instanceof GatewayError && error.status === 404) return client.removeDocument(sourceOf(source));
        throw error;
      });
      report.items.push(removed);
      if (!json) print(`removed ${removed.source}`);
    });
  }
  return conclude(report, json);
}

/** A file's path from the current folder, however it was typed; the whole path, for a file outside it. */
function sourceOf(path: string): string {
  const fromHere = relative(".", path);
  return (fromHere.split(sep)[0] === ".." ? resolve(path) : fromHere || ".").split(sep).join("/");
}

async function attempt(report: Report<unknown>, source: string, act: () => Promise<void>): Promise<void> {
  try {
    await act();
  } catch (error) {
    // A gateway that is away, or refuses the key, would do the same for every other file.
    const aboutThisOne = !(error instanceof GatewayError) || /^(invalid_request|not_found|too_large)$/.test(error.code);
    if (!(error instanceof Error) || !aboutThisOne) throw error;
    const reason = "code" in error && error.code === "ENOENT" ? "there is no such file" : error.message;
    report.failed.push({ source, error: reason });
    note(`Failed ${source}: ${reason}`);
  }
}

function conclude(report: Report<unknown>, json: boolean | undefined): number {
  if (json) printJson(report);
  return report.failed.length > 0 ? EXIT.failed : EXIT.ok;
}
