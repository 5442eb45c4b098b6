import { ToolMessage, type BaseMessage, type ContentBlock } from "@langchain/core/messages";
import { UnreadableFile } from "../../../../shared/documents/index.ts";
import { documentText } from "../files/document-text.ts";
import { fieldsOf, Medium, textBlock, withContent } from "../files/file-blocks.ts";
import { unreadNote, type Omissions, type UnreadFile } from "./omissions.ts";
import { mediaIn } from "./token-estimate.ts";
import { lastRequestAt } from "./turns.ts";

/** Each trial is a request, so with more images than this they are left out several at a time. */
const MAX_PARTS = 6;
const MAX_TRIALS = 9;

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
        const text = await documentText(medium.data, "pdf");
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

/**
 * What to leave out of a refused prompt, trial by trial. A refusal seldom says which file it is about, and the first
 * prompt that is taken gets the reply, so the trials that lose least come first. PDFs lose least: their text stands in.
 */
export function trialsFor(candidates: Medium[], reason: string): Medium[][] {
  const pdfs = candidates.filter(({ type }) => type === "file");
  const images = candidates.filter(({ type }) => type === "image");
  const size = Math.ceil(images.length / MAX_PARTS);
  const parts = Array.from({ length: MAX_PARTS }, (_, part) => images.slice(part * size, (part + 1) * size));
  const formats = images.map(({ mimeType }) => images.filter((image) => image.mimeType === mimeType));
  const isNamed = ({ mimeType }: Medium): boolean => reason.toLowerCase().includes(mimeType.replace("image/", ""));
  const groups = [...parts, ...formats]
    .filter(({ length }) => length > 0)
    .toSorted((a, b) => a.length - b.length || Number(b.every(isNamed)) - Number(a.every(isNamed)));
  const trials = [pdfs, ...groups.flatMap((group) => [group, [...pdfs, ...group]])];
  const keyOf = (trial: Medium[]): string => trial.map((medium) => candidates.indexOf(medium)).join();
  const distinct = new Map(trials.map((trial) => [keyOf(trial), trial]));
  const partial = [...distinct.values()].filter(({ length }) => length > 0 && length < candidates.length);
  return candidates.length === 0 ? [] : [...partial.slice(0, MAX_TRIALS), candidates];
}
