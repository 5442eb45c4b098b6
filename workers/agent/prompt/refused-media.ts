import { createHash } from "node:crypto";
import { ToolMessage, type BaseMessage, type ContentBlock } from "@langchain/core/messages";
import { UnreadableFile } from "../../../shared/documents/index.ts";
import { documentText } from "./document-text.ts";
import { fieldsOf, Medium, textBlock, withContent } from "./file-blocks.ts";
import { unreadNote, type Omissions, type UnreadFile } from "./omissions.ts";
import { mediaIn } from "./token-estimate.ts";
import { lastRequestAt } from "./turns.ts";

export function idOf({ data }: Medium): string {
  return createHash("sha256").update(data).digest("base64");
}

/** The PDFs whose text stood in for them in a result that was then cut short, and that are not yet reported. */
export function pdfsCutShort(messages: BaseMessage[], cutShort: BaseMessage[], { unread }: Omissions): UnreadFile[] {
  const calls = new Set(cutShort.flatMap((result) => (ToolMessage.isInstance(result) ? result.tool_call_id : [])));
  return messages
    .filter((message) => ToolMessage.isInstance(message) && calls.has(message.tool_call_id))
    .flatMap(mediaIn)
    .flatMap(({ type, metadata }) => (type === "file" ? (metadata?.filename ?? "unnamed") : []))
    .filter((name) => !unread.some((file) => file.name === name))
    .map((name) => ({ name, reason: "the result that holds its text was cut short, to fit the model's window" }));
}

/** The messages with the text of each PDF that cannot be sent, and a note for each image. `whyNot` gives the cause. */
export async function withoutRefusedMedia(
  messages: BaseMessage[],
  whyNot: (medium: Medium) => string | undefined,
  omissions: Omissions,
): Promise<BaseMessage[]> {
  const requestAt = lastRequestAt(messages);

  async function replace(medium: Medium, cause: string, isNew: boolean): Promise<ContentBlock> {
    const name = medium.metadata?.filename ?? "unnamed";
    let reason = `the model did not take this image (${cause})`;
    if (medium.type === "file") {
      try {
        const text = await documentText(Buffer.from(medium.data, "base64"), "pdf");
        omissions.notes.push(`The model did not take the PDF ${name}, and was sent its text (${cause}).`);
        return textBlock(`\n${text}`);
      } catch (error) {
        if (!(error instanceof UnreadableFile)) throw error;
        reason = `the model did not take this PDF (${cause}), and ${error.message}`;
      }
    }
    if (isNew) omissions.unread.push({ name, reason });
    return textBlock(unreadNote({ name, reason }));
  }

  const replaced = messages.map(async (message, place) => {
    const { content } = message;
    if (typeof content === "string") return message;
    const blocks: ContentBlock[] = [];
    for (const block of content) {
      const medium = Medium.safeParse(block).data;
      const cause = medium && whyNot(medium);
      blocks.push(medium && cause ? await replace(medium, cause, place >= requestAt) : block);
    }
    return blocks.every((block, at) => block === content[at])
      ? message
      : withContent(message, fieldsOf(blocks, message.response_metadata));
  });
  return Promise.all(replaced);
}
