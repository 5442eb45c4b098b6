import type { BaseMessage, ContentBlock } from "@langchain/core/messages";
import { LRUCache } from "lru-cache";
import { z } from "zod";
import { FileContent } from "../../../../sdk/client/schemas.ts";
import { charsetIn, decodeText, formatOf, UnreadableFile } from "../../../../shared/documents/index.ts";
import { digestOf, mapStrings } from "../../../../shared/large-values/index.ts";

// How files stand in a message. Text, images and PDFs go in at once. Any other file takes time to fetch or to read, and
// `ctx.messages` cannot wait. So it gets a placeholder, and stays in the message's metadata until `readFiles` comes to it.

/** An image or a PDF, as LangChain's standard block. */
export const Medium = z.object({
  type: z.enum(["image", "file"]),
  mimeType: z.string(),
  data: z.string(),
  metadata: z.object({ filename: z.string().optional() }).optional(),
});
export type Medium = z.infer<typeof Medium>;

/** Without this, LangChain's own models take a message's blocks for their provider's, and send them as they are. */
const STANDARD = { output_version: "v1" };
const WORTH_A_DIGEST = 64 * 1024;
const formats = new LRUCache<string, ReturnType<typeof formatOf>>({ max: 1_000 });
const Unread = z.object({ unreadFiles: z.array(FileContent) });

export interface MessageFields {
  content: string | ContentBlock[];
  response_metadata?: Record<string, unknown>;
}

/** The fields of a user's or a tool's message that has these words and files. */
export function withFiles(words: string, files: FileContent[]): MessageFields {
  const blocks = files.map(blocksAtOnce);
  const unreadFiles = files.filter((_, place) => !blocks[place]);
  const content = [textBlock(words), ...files.flatMap((file, place) => blocks[place] ?? placeholder(file))];
  if (unreadFiles.length === 0) return fieldsOf(content);
  return { content: content.filter(({ text }) => text !== ""), response_metadata: { ...STANDARD, unreadFiles } };
}

/** Content that is all text becomes one string, which is all that some local servers take. */
export function fieldsOf(blocks: ContentBlock[], metadata: object = {}): MessageFields {
  const rest = Object.entries(metadata).filter(([field]) => field !== "unreadFiles" && !(field in STANDARD));
  const texts = blocks.flatMap(({ type, text }) => (type === "text" && typeof text === "string" ? text : []));
  const isText = texts.length === blocks.length;
  return {
    content: isText ? texts.join("") : blocks.filter(({ text }) => text !== ""),
    response_metadata: { ...Object.fromEntries(rest), ...(!isText && STANDARD) },
  };
}

export function unreadFilesOf({ response_metadata }: BaseMessage): FileContent[] {
  return "unreadFiles" in response_metadata ? (Unread.safeParse(response_metadata).data?.unreadFiles ?? []) : [];
}

function blocksAtOnce(file: FileContent): ContentBlock[] | undefined {
  if (file.bytes === undefined) return undefined;
  try {
    const format = formatOfBase64(file.bytes, file);
    if (format !== "text") return mediumBlocks(file, file.bytes, format);
    return [fileText(file, decodeText(Buffer.from(file.bytes, "base64"), charsetIn(file.mediaType ?? "")))];
  } catch (error) {
    // `readFiles` meets the same error, and can tell the task.
    if (error instanceof UnreadableFile) return undefined;
    throw error;
  }
}

/** Each turn has the conversation's images and PDFs again, so each is decoded only once. */
export function formatOfBase64(base64: string, label: Parameters<typeof formatOf>[1]): ReturnType<typeof formatOf> {
  const key = JSON.stringify([digestOf(base64), label.name, label.mediaType]);
  const format = formats.get(key) ?? formatOf(Buffer.from(base64, "base64"), label);
  formats.set(key, format);
  return format;
}

/** The content of a message, for a key or a mark that need only tell one content from another. */
export function withMediaDigested(content: BaseMessage["content"]): unknown {
  if (typeof content === "string") return content;
  return mapStrings(content, (text) => (text.length >= WORTH_A_DIGEST ? digestOf(text) : text));
}

/** Undefined if the format is neither an image nor a PDF. */
export function mediumBlocks(file: FileContent, base64: string, format: string): ContentBlock[] | undefined {
  const isPdf = format === "pdf";
  if (!isPdf && !format.startsWith("image/")) return undefined;
  const medium: Medium = {
    type: isPdf ? "file" : "image",
    mimeType: isPdf ? "application/pdf" : format,
    data: inStandardForm(base64),
    // OpenAI refuses a PDF that has no name.
    metadata: { filename: file.name ?? (isPdf ? "unnamed.pdf" : "unnamed") },
  };
  return [textBlock(`\n\n[File ${titleOf(file)}]`), medium];
}

/** A block of an agent's own may have its base64 in lines, in the URL alphabet or without padding. */
function inStandardForm(base64: string): string {
  const isStandard = base64.length % 4 === 0 && !["\n", " ", "-", "_"].some((sign) => base64.includes(sign));
  return isStandard ? base64 : Buffer.from(base64, "base64").toString("base64");
}

export function titleOf({ name = "unnamed", mediaType, url }: FileContent): string {
  const where = url === undefined || /^data:/i.test(url) ? "" : ` at ${url}`;
  return `${name}${mediaType ? ` (${mediaType})` : ""}${where}`;
}

export function placeholder(file: FileContent): ContentBlock.Text {
  return textBlock(`\n\n[File ${titleOf(file)}, whose content is not shown]`);
}

export function fileText(file: FileContent, text: string): ContentBlock.Text {
  return textBlock(`\n\n[File ${titleOf(file)}]\n${text}`);
}

export function textBlock(text: string): ContentBlock.Text {
  return { type: "text", text };
}

/** A copy of a message of any class. A graph's state and `ctx.messages` hold the original, which must not change. */
export function withContent(message: BaseMessage, fields: MessageFields): BaseMessage {
  const copy: unknown = Object.create(Reflect.getPrototypeOf(message));
  // LangChain serializes the fields that `lc_kwargs` names.
  const { contentBlocks: _replaced, ...kwargs } = message.lc_kwargs;
  return Object.assign(z.custom<BaseMessage>().parse(copy), message, fields, { lc_kwargs: { ...kwargs, ...fields } });
}
