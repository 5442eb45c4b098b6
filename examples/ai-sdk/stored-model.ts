import { wrapLanguageModel } from "ai";
import type { AgentContext } from "taskfleet";

type Model = Parameters<typeof wrapLanguageModel>[0]["model"];

/**
 * The same model, with each reply stored as a step. `run` starts from the top after a pause or a crash, and then gets
 * the replies that it had, unpaid. They are known by their order, so make one of these, under its own `name`, for each
 * `generateText`. The replies of `streamText` are not stored.
 */
export function storedModel(ctx: AgentContext, name: string, model: Model): Model {
  let replies = 0;
  return wrapLanguageModel({
    model,
    middleware: {
      specificationVersion: "v3",
      wrapGenerate: ({ doGenerate }) =>
        ctx.step(`${name} ${++replies}`, async () => {
          const { content, finishReason, usage, providerMetadata } = await doGenerate();
          return { content, finishReason, usage, providerMetadata, warnings: [] };
        }),
    },
  });
}
