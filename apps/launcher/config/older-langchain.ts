// Importing this lets code that was written for LangChain 0.2 or 0.3 run on our @langchain/core.
import { BaseMessage } from "@langchain/core/messages";
import { Runnable, RunnableBinding, RunnableEach, type RunnableConfig } from "@langchain/core/runnables";
import { ConfigurableModel } from "langchain/chat_models/universal";

// Version 1 removed these two shorthands and kept their classes. An app needs them even if its own code does not, because
// the `bindTools` of that time's providers calls `bind`.
const shorthands = {
  bind(this: Runnable, kwargs: object): Runnable {
    return new RunnableBinding({ bound: this, kwargs, config: {} });
  },
  map(this: Runnable): Runnable {
    return new RunnableEach({ bound: this });
  },
};
for (const [name, value] of Object.entries(shorthands)) {
  Object.defineProperty(Runnable.prototype, name, { value, writable: true, configurable: true });
}

// When @langchain/anthropic 0.3 streams with tools bound, it leaves a reply's words in a block of the type `text_delta`.
Object.defineProperty(BaseMessage.prototype, "text", {
  configurable: true,
  get(this: BaseMessage): string {
    return this.contentBlocks
      .map((block: { type: string; text?: unknown }) =>
        /^text(_delta)?$/.test(block.type) && typeof block.text === "string" ? block.text : "",
      )
      .join("");
  },
});

// `initChatModel()` with no name left the choice to each call's config. Version 1 builds a model at once, with no config,
// and throws for want of a name.
// oxlint-disable-next-line typescript/unbound-method -- it is called on the model below
const build = ConfigurableModel.prototype._getModelInstance;
Object.assign(ConfigurableModel.prototype, {
  _getModelInstance(this: ConfigurableModel, config?: RunnableConfig) {
    return config || this._defaultConfig?.model ? build.call(this, config) : undefined;
  },
});

// Stands for the package zod-to-json-schema in that time's providers. They give it every tool's schema, and it fails on
// one that is JSON Schema already, which our core passes on as it is, or that is of zod 4.
export { toJsonSchema as zodToJsonSchema } from "@langchain/core/utils/json_schema";
