import type { LanguageModelV3FilePart, LanguageModelV3TextPart } from "@ai-sdk/provider";
import { HumanMessage, ToolMessage, type BaseMessage } from "@langchain/core/messages";
import { z } from "zod";
import { TaskError } from "../../../../sdk/index.ts";

export type FilePart = LanguageModelV3FilePart & { data: string | URL };
export type Part = LanguageModelV3TextPart | FilePart;

const name = z.object({ filename: z.string().optional(), name: z.string().optional() });
const Media = z.object({
  type: z.enum(["image", "file", "audio", "video"]),
  data: z
    .union([z.string(), z.instanceof(Uint8Array).transform((bytes) => Buffer.from(bytes).toString("base64"))])
    .optional(),
  url: z.string().optional(),
  mimeType: z.string().optional(),
  metadata: name.optional(),
  ...name.shape,
});
const ImageUrl = z.object({
  type: z.literal("image_url"),
  image_url: z.union([
    z.string().transform((url) => ({ url, detail: undefined })),
    z.object({ url: z.string(), detail: z.string().optional() }),
  ]),
});
const Text = z.object({ type: z.enum(["text", "text-plain"]), text: z.string() });

/** The text and media of a user's message or a tool's result. Blank text is left out, since Anthropic refuses it. */
export function partsOf({ content }: BaseMessage): Part[] {
  const blocks = typeof content === "string" ? [{ type: "text", text: content }] : content;
  return blocks.flatMap(partsOfBlock).filter((part) => part.type !== "text" || part.text.trim() !== "");
}

function partsOfBlock(block: { type: string }): Part[] {
  const text = Text.safeParse(block).data?.text;
  if (text !== undefined) return [{ type: "text", text }];
  const image = ImageUrl.safeParse(block).data?.image_url;
  if (image) {
    const providerOptions = { openai: { imageDetail: image.detail } };
    return [{ type: "file", ...located(image.url, "image/*"), providerOptions }];
  }
  // LangChain reads its older blocks, and the providers' own, into its standard ones.
  return new HumanMessage({ content: [block] }).contentBlocks.map((standard): Part => {
    const words = Text.safeParse(standard).data?.text;
    if (words !== undefined) return { type: "text", text: words };
    const media = Media.safeParse(standard).data;
    const mediaType = media?.mimeType ?? (media?.type === "file" ? "application/pdf" : `${media?.type}/*`);
    const filename = media?.filename ?? media?.name ?? media?.metadata?.filename ?? media?.metadata?.name;
    if (media?.data !== undefined) return { type: "file", data: media.data, mediaType, filename };
    if (media?.url !== undefined) return { type: "file", ...located(media.url, mediaType), filename };
    throw unsendable(`a content block of the type "${block.type}"`);
  });
}

function located(url: string, mediaType: string): Pick<FilePart, "data" | "mediaType"> {
  const inline = /^data:([^;,]+)[^,]*;base64,/.exec(url);
  if (inline) return { data: url.slice(inline[0].length), mediaType: inline[1] ?? mediaType };
  if (!URL.canParse(url)) throw unsendable("a file whose address is not a URL");
  return { data: new URL(url), mediaType };
}

export function unsendable(what: string): TaskError {
  return new TaskError(`The model cannot be sent ${what}`, { code: "model_request" });
}

/** For a format whose tool results are only text. The media follow the whole round, since nothing may split one. */
export function withToolMediaMoved(messages: BaseMessage[]): BaseMessage[] {
  const moved: { type: string }[] = [];
  return messages.flatMap((message, place) => {
    if (!ToolMessage.isInstance(message)) return [message];
    const { content, name: tool, tool_call_id, status } = message;
    const media = typeof content === "string" ? [] : content.filter((block) => !Text.safeParse(block).success);
    let result = message;
    if (media.length > 0) {
      const heading = { type: "text", text: `[Files from the call ${tool_call_id}:]` };
      const words = partsOf(message).flatMap((part) => (part.type === "text" ? part.text : []));
      moved.push(heading, ...media);
      const text = [...words, "[Its files follow.]"].join("\n");
      result = new ToolMessage({ content: text, name: tool, tool_call_id, status });
    }
    const endsRound = messages[place + 1]?.type !== "tool";
    return endsRound && moved.length > 0 ? [result, new HumanMessage({ content: moved.splice(0) })] : [result];
  });
}
