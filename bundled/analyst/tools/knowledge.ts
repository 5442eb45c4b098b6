import { z } from "zod";
import { KnowledgeResults } from "../../../sdk/client/index.ts";
import { defineTool } from "../../../sdk/index.ts";

export const knowledgeSearch = defineTool({
  name: "knowledge_rag_tool",
  description:
    "Search the organisation's documents, and get the best passages with their sources. Use the words that the document would, in its language.",
  kind: "read",
  input: z.object({ query: z.string().trim().min(1).max(2000), limit: z.int().min(1).max(20).default(5) }),
  output: KnowledgeResults,
  run: ({ query, limit }, { knowledge }) => knowledge.search(query, { limit }),
});
