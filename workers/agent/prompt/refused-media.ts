import { createHash } from "node:crypto";
import type { BaseMessage, ContentBlock } from "@langchain/core/messages";
import { UnreadableFile } from "../../../shared/documents/formats.ts";
import { documentText } from "./document-text.ts";
import { fieldsOf, Medium, textBlock, withContent } from "./file-blocks.ts";
import { unreadNote, type Omissions } from "./omissions.ts";
import { lastRequestAt } from "./turns.ts";

export function idOf({ data }: Medium): string {
  return createHash("sha256").update(data).digest("base64");
}

/** The messages with the text of each PDF that a model has refused, and a note for each image. */
export async function withoutRefusedMedia(
  messages: BaseMessage[],
  isRefused: (medium: Medium) => boolean,
  omissions: Omissions,
): Promise<BaseMessage[]> {
  const requestAt = lastRequestAt(messages);

  async function replace(medium: Medium, isNew: boolean): Promise<ContentBlock> {
    const name = medium.metadata?.filename ?? "unnamed";
    let reason = "the model did not take this image";
    if (medium.type === "file") {
      try {
        const text = await documentText(Buffer.from(medium.data, "base64"), "pdf");
        omissions.notes.push(`The model did not take the PDF ${name}, and was sent its text.`);
        return textBlock(`\n${text}`);
      } catch (error) {
        if (!(error instanceof UnreadableFile)) throw error;
        reason = `the model did not take this PDF, and ${error.message}`;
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
      blocks.push(medium && isRefused(medium) ? await replace(medium, place >= requestAt) : block);
    }
    return blocks.every((block, at) => block === content[at])
      ? message
      : withContent(message, fieldsOf(blocks, message.response_metadata));
  });
  return Promise.all(replaced);
}
