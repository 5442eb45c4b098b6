// Plain LangGraph: nothing in this file knows of Taskfleet.
import { Annotation, END, interrupt, START, StateGraph } from "@langchain/langgraph";

const Release = Annotation.Root({
  changes: Annotation<string[]>,
  draft: Annotation<string>,
  title: Annotation<string>,
  published: Annotation<string[]>({ reducer: (all, added) => [...all, ...added], default: () => [] }),
});

const review = new StateGraph(Annotation.Root({ draft: Release.spec.draft, title: Release.spec.title }))
  .addNode("askForTitle", ({ draft }) => ({ title: interrupt<string, string>(`What is the title of this?\n${draft}`) }))
  .addEdge(START, "askForTitle")
  .compile();

export const releaseNotes = new StateGraph(Release)
  .addNode("write", ({ changes }) => ({ draft: changes.map((change) => `- ${change}`).join("\n") }))
  .addNode("review", review)
  .addNode("publish", ({ title }) => ({ published: [title] }))
  .addEdge(START, "write")
  .addEdge("write", "review")
  .addEdge("review", "publish")
  .addEdge("publish", END)
  .compile();
