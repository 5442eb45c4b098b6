import { BaseCache, type CacheFullKey, type CacheNamespace } from "@langchain/langgraph-checkpoint";
import { fingerprint } from "../../../../shared/db/index.ts";
import type { Run } from "../../run/run.ts";
import { fromJson } from "../checkpoints/from-json.ts";
import { toJson, Unstorable } from "../checkpoints/to-json.ts";
import type { ActingNodes } from "./acting-nodes.ts";

const NOTE = "uncached/";

/** LangGraph ends a key's namespace with the name of the node or of the `task()`. */
const nodeOf = ([namespace]: CacheFullKey): string => namespace.at(-1) ?? "";

/**
 * Says which nodes of a run may use their graph's cache. A cached result stands for all that its node did, so it would
 * let another task skip an effect, an approval or a question. A node that has had one of these in this task therefore
 * neither fills the cache nor is answered from it.
 */
export class NodeCaches {
  readonly #run: Run;
  readonly #isReplay: boolean;
  readonly #acting: ActingNodes;
  /** By their keys, the nodes that were not found in a cache and have not ended. */
  readonly #open = new Map<string, string>();

  /** A replay must not leave its results where real tasks would find them. */
  constructor(run: Run, acting: ActingNodes, { isReplay }: { isReplay: boolean }) {
    this.#run = run;
    this.#acting = acting;
    this.#isReplay = isReplay;
  }

  inPlaceOf(own: BaseCache): BaseCache | undefined {
    return this.#isReplay ? undefined : new TenantCache(own, this, fingerprint(this.#run.claim.task.tenant));
  }

  /** The key of a graph's own interrupt does not name its node. So all that the pause has cut short are noted. */
  notePause(): void {
    for (const node of new Set(this.#open.values())) this.#run.note(`${NOTE}${fingerprint(node)}`, undefined, "pause");
  }

  admits(key: CacheFullKey): boolean {
    const node = nodeOf(key);
    return !this.#acting.has(node) && !this.#run.stored.steps.has(`${NOTE}${fingerprint(node)}`);
  }

  began(key: CacheFullKey): void {
    this.#open.set(JSON.stringify(key), nodeOf(key));
  }

  ended(key: CacheFullKey): void {
    this.#open.delete(JSON.stringify(key));
  }
}

/** A tenant's part of a graph's own cache. Its values are texts, which that cache's serializer cannot alter. */
class TenantCache extends BaseCache {
  readonly #own: BaseCache;
  readonly #nodes: NodeCaches;
  readonly #prefix: string;

  constructor(own: BaseCache, nodes: NodeCaches, tenant: string) {
    super();
    this.#own = own;
    this.#nodes = nodes;
    this.#prefix = `${tenant}:`;
  }

  async get(keys: CacheFullKey[]): Promise<{ key: CacheFullKey; value: unknown }[]> {
    const admitted = keys.filter((key) => this.#nodes.admits(key));
    for (const key of admitted) this.#nodes.began(key);
    const found = admitted.length > 0 ? await this.#own.get(admitted.map((key) => this.#scoped(key))) : [];
    return Promise.all(
      found.map(async ({ key: [namespace, scoped], value }) => {
        const key: CacheFullKey = [namespace, scoped.slice(this.#prefix.length)];
        this.#nodes.ended(key);
        return { key, value: await fromJson(JSON.parse(String(value))) };
      }),
    );
  }

  async set(pairs: { key: CacheFullKey; value: unknown; ttl?: number }[]): Promise<void> {
    const kept = pairs.flatMap(({ key, value, ttl }) => {
      this.#nodes.ended(key);
      const text = this.#nodes.admits(key) ? textOf(value) : undefined;
      return text === undefined ? [] : { key: this.#scoped(key), value: text, ttl };
    });
    if (kept.length > 0) await this.#own.set(kept);
  }

  clear(namespaces: CacheNamespace[]): Promise<void> {
    return this.#own.clear(namespaces);
  }

  #scoped([namespace, key]: CacheFullKey): CacheFullKey {
    return [namespace, `${this.#prefix}${key}`];
  }
}

/** Undefined for writes that cannot be stored, as an untracked one may not be. */
function textOf(writes: unknown): string | undefined {
  try {
    return JSON.stringify(toJson(writes));
  } catch (error) {
    if (error instanceof Unstorable) return undefined;
    throw error;
  }
}
