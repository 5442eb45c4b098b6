import { tool } from "@langchain/core/tools";
import { MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { ToolNode } from "@langchain/langgraph/prebuilt";
import { adoptTool, idempotencyKey } from "taskfleet";
import { z } from "zod";

const post = tool(
  async ({ url }) => (await fetch(url, { method: "POST", body: JSON.stringify({ key: idempotencyKey() }) })).text(),
  { name: "post", schema: z.object({ url: z.string() }) },
);

/** In one node, it posts to each URL of the request in turn. */
const poster = (isIdempotent: boolean) =>
  new StateGraph(MessagesAnnotation)
    .addNode("only", async ({ messages }) => {
      const adopted = adoptTool(post, { kind: "external", idempotent: isIdempotent });
      const replies = [];
      for (const url of messages[0]!.text.split(" ")) replies.push(await adopted.invoke({ url }));
      return { messages: [{ role: "assistant", content: replies.join(", ") }] };
    })
    .addEdge(START, "only")
    .compile();

export const once = poster(false);
export const idempotent = poster(true);
export const careless = new StateGraph(MessagesAnnotation)
  .addNode("tools", new ToolNode([post]))
  .addEdge(START, "tools")
  .compile();
