import { AsyncLocalStorage } from "node:async_hooks";
import { createRequire } from "node:module";
import { BaseChatModel } from "@langchain/core/language_models/chat_models";

// A callback can watch a LangChain model, but cannot answer in its place. So this is the one place that reaches into
// LangChain's chat models, by names that it does not promise to keep. tests/graphs/models/own-models.test.ts pins them.

/** The two methods by which any chat model reaches its provider. */
export type Requests = Pick<BaseChatModel, "_generate" | "_streamResponseChunks">;

/** Gives what stands in for a model's requests in the code that is executing, or nothing to leave the model alone. */
export type Interceptor = (model: BaseChatModel) => Requests | undefined;

/** Every call of a model passes through one of these, which tells the callbacks and then makes the request. */
const ENTRANCES = ["_generateUncached", "_streamIterator", "streamEvents"] as const;
const COMMON_JS_COPY = /@langchain[\\/]core[\\/]dist[\\/]language_models[\\/]chat_models\.cjs$/;

const intercepted = new WeakSet<object>();
const exempt = new AsyncLocalStorage<true>();

/** Puts `interceptor` before every chat model of this process. Later calls only cover copies that have loaded since. */
export function interceptModels(interceptor: Interceptor): void {
  const bases: object[] = [BaseChatModel.prototype, ...commonJsCopies()];
  for (const base of bases) {
    if (intercepted.has(base)) continue;
    intercepted.add(base);
    for (const name of ENTRANCES) {
      const original: unknown = Reflect.get(base, name);
      if (typeof original !== "function") continue;
      Reflect.set(base, name, function (this: BaseChatModel, ...given: unknown[]): unknown {
        const requests = exempt.getStore() ? undefined : interceptor(this);
        const result: unknown = Reflect.apply(original, requests ? standIn(this, base, requests) : this, given);
        return result;
      });
    }
  }
}

/** For the fleet's own call of a LangChain model, which it has already paid for and recorded. */
export function unintercepted<Result>(call: () => Result): Result {
  return exempt.run(true, call);
}

/** A package that uses `require` gets LangChain's other build, whose classes are not those of `import`. */
function commonJsCopies(): object[] {
  const { cache } = createRequire(import.meta.url);
  return Object.keys(cache).flatMap((file) => {
    const exported: unknown = COMMON_JS_COPY.test(file) && cache[file]?.exports;
    return exportsBase(exported) ? [exported.BaseChatModel.prototype] : [];
  });
}

function exportsBase(exported: unknown): exported is { BaseChatModel: { prototype: object } } {
  return typeof exported === "object" && exported !== null && "BaseChatModel" in exported;
}

/** Only LangChain's base class ever sees this. The model's own methods run on the model, whose fields may be private. */
function standIn(model: BaseChatModel, base: object, requests: Requests): BaseChatModel {
  return new Proxy(model, {
    get(target, name): unknown {
      const member: unknown = Reflect.get(target, name);
      if (name === "_generate") return requests._generate;
      // LangChain tells that a model cannot stream by its still having the base's method.
      if (name === "_streamResponseChunks") return member === Reflect.get(base, name) ? member : requests[name];
      // The base makes its events from chunks, where a provider's own method would go round the stand-in.
      if (name === "_streamChatModelEvents") return Reflect.get(base, name);
      return typeof member === "function" ? member.bind(target) : member;
    },
  });
}
