import { tool } from "@langchain/core/tools";
import { MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { adoptTool, defineAgent, defineConfig, idempotencyKey } from "taskfleet";
import { z } from "zod";

const post = tool(
  async ({ url }) => (await fetch(url, { method: "POST", body: JSON.stringify({ key: idempotencyKey() }) })).text(),
  { name: "post", schema: z.object({ url: z.string() }) },
);

/** In one node, it posts to each URL of the request in turn. */
const poster = (name: string, idempotent: boolean) =>
  defineAgent({
    name,
    description: "Posts",
    graph: () =>
      new StateGraph(MessagesAnnotation)
        .addNode("only", async ({ messages }) => {
          const adopted = adoptTool(post, { kind: "external", idempotent });
          const replies = [];
          for (const url of messages[0]!.text.split(" ")) replies.push(await adopted.invoke({ url }));
          return { messages: [replies.join(", ")] };
        })
        .addEdge(START, "only")
        .compile(),
  });

export default defineConfig({ agents: [poster("once", false), poster("idempotent", true)] });
