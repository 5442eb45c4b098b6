import type { BaseMessage, ContentBlock } from "@langchain/core/messages";
import { z } from "zod";
import type { FileContent } from "../../../sdk/client/schemas.ts";
import { asStored, fingerprint } from "../../../shared/db/index.ts";
import { charsetIn, documentFormats, UnreadableFile } from "../../../shared/documents/index.ts";
import { noteAt } from "../history/stored-state.ts";
import { documentText } from "../models/files/document-text.ts";
import { decodeDataUrl, Download } from "../models/files/fetch-file.ts";
import {
  fieldsOf,
  fileText,
  formatOfBase64,
  Medium,
  mediumBlocks,
  placeholder,
  textBlock,
  titleOf,
  unreadFilesOf,
  withContent,
} from "../models/files/file-blocks.ts";
import { unreadNote, unreadSentence, type UnreadFile } from "../models/prompt/omissions.ts";
import { lastRequestAt } from "../models/prompt/turns.ts";
import type { Run } from "../run/run.ts";

const MAX_FILES = 20;
const NO_LONGER_HELD = "its content is not in the conversation's history, so it must be sent again";

/** The blocks in which an agent's own code, or a state that 0.1.0 stored, may hold a file that nobody has checked. */
const Unchecked = z.union([
  z
    .object({ type: z.literal("image_url"), image_url: z.union([z.string(), z.object({ url: z.string() })]) })
    .transform(({ image_url }): FileContent => ({ url: typeof image_url === "string" ? image_url : image_url.url })),
  z
    .object({
      type: z.enum(["image", "file"]),
      url: z.string().optional(),
      data: z.string().optional(),
      mimeType: z.string().optional(),
      mime_type: z.string().optional(),
      metadata: z.object({ filename: z.string().optional() }).optional(),
    })
    .refine(({ url, data }) => (url ?? data) !== undefined)
    .transform(({ url, data, mimeType, mime_type, metadata }): FileContent => {
      return { name: metadata?.filename, mediaType: mimeType ?? mime_type, bytes: data, url };
    }),
]);

/**
 * The messages with every file as text, an image or a PDF, or else with a note of why not. `unread` has those files
 * since the last request, of which the task is yet to tell its caller.
 */
export async function readFiles(messages: BaseMessage[], run: Run) {
  const unread: UnreadFile[] = [];
  const requestAt = lastRequestAt(messages);

  async function read(message: BaseMessage, place: number): Promise<BaseMessage> {
    const { content, type } = message;
    if (typeof content === "string" || (type !== "human" && type !== "tool")) return message;
    const waiting = [...unreadFilesOf(message)];
    const files = content.map((block) => {
      if (block.type !== "text") return isChecked(block) ? undefined : Unchecked.safeParse(block).data;
      const at = waiting.findIndex((file) => placeholder(file).text === block.text);
      return at < 0 ? undefined : waiting.splice(at, 1)[0];
    });
    if (!files.some(Boolean)) return message;

    const blocks: ContentBlock[] = [];
    const giveUp = (failure: UnreadFile): void => {
      if (place >= requestAt) unread.push(failure);
      blocks.push(textBlock(unreadNote(failure)));
    };
    let count = 0;
    for (const [at, block] of content.entries()) {
      const file = files[at];
      if (!file) blocks.push(block);
      else if (++count <= MAX_FILES) {
        run.signal.throwIfAborted();
        try {
          blocks.push(...(await blocksOf(file, run, place >= requestAt)));
        } catch (error) {
          if (!(error instanceof UnreadableFile)) throw error;
          giveUp({ name: file.name ?? titleOf(file), reason: error.message });
        }
      } else if (count === MAX_FILES + 1) {
        const reason = `only ${MAX_FILES} files of one message are fetched or converted`;
        giveUp({ name: `${file.name ?? titleOf(file)}, and any after it,`, reason });
      }
    }
    return withContent(message, fieldsOf(blocks, message.response_metadata));
  }
  return { messages: await Promise.all(messages.map(read)), unread };
}

function isChecked(block: ContentBlock): boolean {
  return /^(?:image\/(?:png|jpeg|gif|webp)|application\/pdf)$/.test(Medium.safeParse(block).data?.mimeType ?? "");
}

async function blocksOf(file: FileContent, run: Run, isNew: boolean): Promise<ContentBlock[]> {
  const got = file.bytes === undefined ? await download(file.url, run, isNew) : { ...file, bytes: file.bytes };
  if ("reason" in got) throw new UnreadableFile(got.reason);
  const { bytes } = got;
  const mediaType = [file.mediaType, got.mediaType].filter(Boolean).join("; ");
  const format = formatOfBase64(bytes, { name: file.name, mediaType });
  const document = documentFormats.find((each) => each === format) ?? "text";
  return (
    mediumBlocks(file, bytes, format) ?? [fileText(file, await documentText(bytes, document, charsetIn(mediaType)))]
  );
}

/** A task stores what its own addresses gave, so that it has the same prompt after a pause or a crash. */
async function download(url: string | undefined, run: Run, isNew: boolean): Promise<Download> {
  if (url === undefined) return { reason: isNew ? "it has neither bytes nor a url" : NO_LONGER_HELD };
  if (/^data:/i.test(url)) return decodeDataUrl(url);
  const { runtime, request, stored } = run;
  const key = `file/${fingerprint([request.tenant, request.contextId, url])}`;
  // A retry is another task with the same history, and tries a failed download again.
  const failureKey = `${key}/${request.taskId}`;
  const noted = noteAt(stored, key) ?? noteAt(stored, failureKey);
  if (noted) return Download.parse(noted.value);

  const got = await runtime.download(url, { key, fresh: isNew });
  if (isNew && !run.over) run.note("bytes" in got ? key : failureKey, asStored(got), "replay");
  return got;
}

/** A model may pass over its note, so the task says so itself: once for each file, as a thought and as an artifact. */
export function reportUnread(run: Run, files: UnreadFile[]): void {
  for (const file of files) {
    const id = fingerprint([run.request.taskId, file]);
    if (run.over || run.stored.steps.has(`unread/${id}`)) continue;
    const count = [...run.stored.steps.keys()].filter((key) => key.startsWith("unread/")).length;
    run.note(`unread/${id}`, undefined, "replay");
    const text = unreadSentence(file).toWellFormed();
    // An artifact replaces an earlier one of its name.
    const artifact = { name: `unread-file-${count + 1}`, text };
    run.journal.emit({ type: "thought", data: { text } });
    run.journal.emit({ type: "artifact", data: { artifact } });
  }
}
