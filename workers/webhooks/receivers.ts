/** Posts in flight from one process. No limit is shared by two servers, so a slow one can use up only its own. */
export const inFlightLimits = { url: 16, origin: 128 };

export interface ReceiverWork<Item> {
  /** Takes up to `limit` things that are due for a URL. It must not reject. */
  claim(url: string, limit: number): Promise<Item[]>;
  /** It must not reject. */
  send(item: Item): Promise<void>;
}

interface Server {
  /** The URL of each post in flight. */
  sending: string[];
  /** The URLs that may have something due, in the order that they get their turn. */
  wanted: Set<string>;
  claiming: boolean;
}

/** Shares out the sending. A receiver's backlog stays in Postgres until there is room for it. */
export class Receivers<Item> {
  readonly #work: ReceiverWork<Item>;
  readonly #servers = new Map<string, Server>();
  readonly #running = new Set<Promise<void>>();
  #stopped = false;

  constructor(work: ReceiverWork<Item>) {
    this.#work = work;
  }

  /** Sends what is due for a URL, and goes on until nothing is. */
  wake(url: string): void {
    if (this.#stopped) return;
    const { origin } = new URL(url);
    const server = this.#servers.get(origin) ?? { sending: [], wanted: new Set(), claiming: false };
    this.#servers.set(origin, server);
    server.wanted.add(url);
    if (!server.claiming) this.#track(this.#serve(origin, server));
  }

  /** Claims no more, and resolves once the posts in flight have ended. */
  async stop(): Promise<void> {
    this.#stopped = true;
    while (this.#running.size > 0) await Promise.all(this.#running);
  }

  async #serve(origin: string, server: Server): Promise<void> {
    server.claiming = true;
    for (let turn = nextTurn(server); turn && !this.#stopped; turn = nextTurn(server)) {
      const { url, room } = turn;
      server.wanted.delete(url);
      for (const item of await this.#work.claim(url, room)) this.#track(this.#send(server, url, item));
    }
    server.claiming = false;
    if (server.sending.length === 0) this.#servers.delete(origin);
  }

  async #send(server: Server, url: string, item: Item): Promise<void> {
    server.sending.push(url);
    await this.#work.send(item);
    server.sending.splice(server.sending.indexOf(url), 1);
    this.wake(url);
  }

  #track(work: Promise<void>): void {
    this.#running.add(work);
    void work.finally(() => this.#running.delete(work));
  }
}

function nextTurn({ sending, wanted }: Server): { url: string; room: number } | undefined {
  const originRoom = inFlightLimits.origin - sending.length;
  if (originRoom <= 0) return undefined;
  for (const url of wanted) {
    const room = Math.min(originRoom, inFlightLimits.url - sending.filter((busy) => busy === url).length);
    if (room > 0) return { url, room };
  }
  return undefined;
}
