import { randomUUID } from "node:crypto";
import { connect, Socket } from "node:net";
import pg from "pg";
import type { Log } from "../log.ts";
import { DatabaseUnavailable } from "./errors.ts";
import type { Finding, Server, SessionId } from "./server.ts";

// Time is counted in ticks, so that a stall of this process counts as one, and is not blamed on Postgres.
const TICK_MS = 250;
const FIRST_LOOK_MS = 1_500;
const NEXT_LOOK_MS = 3_000;
/** For a reply that was on its way while the server was asked. */
const IN_TRANSIT_MS = 500;
/** A server that still waits for the rest of a large statement looks like one that never got it. */
const SLOWEST_BYTES_PER_MS = 250;
/** After an error, the rest of a pipeline ends by itself at once, and needs no cancel. */
const FIRST_CANCEL_MS = 20;
const CANCEL_WAIT_MS = 1_000;
const CLOSE_MS = 1_500;
const CANCEL_REQUEST = 80_877_102;

export interface Patience {
  /** A statement is canceled after this long with no reply, unless it is seen to be writing. */
  replyMs: number;
  /** How many times in a row the server may be out of reach before a statement is given up. */
  failedLooks: number;
}

interface Watch {
  server: Server;
  log: Log;
  patience: Patience;
  pgBouncer: boolean;
}

/** A time in which a reply is due and no byte has come. */
interface Quiet {
  bytesRead: number;
  ms: number;
  lookAtMs: number;
  giveUpAtMs: number;
  silentAtMs: number;
  failedLooks: number;
}

/** A connection that notices when it has gone silent, and that cancels what it is running when it is ended. */
export class WatchedClient extends pg.Client {
  // pg has these, and its types leave them out.
  declare readonly processID: number;
  declare readonly secretKey: number;
  declare readonly readyForQuery: boolean | undefined;

  readonly #watch: Watch;
  readonly #tag: string | undefined;
  #connectedAt = 0;
  #answeredBytes = 0;
  #quiet: Quiet | undefined;
  #closingMs: number | undefined;
  #isCut = false;

  constructor(config: pg.ClientConfig | undefined, watch: Watch) {
    super(config);
    this.#watch = watch;
    if (watch.pgBouncer) forPgBouncer(this, (this.#tag = `/* ${randomUUID()} */ `));
    // A connection that breaks between queries reports it as an event, which would end the process if unheard.
    this.on("error", (error) => watch.log.debug({ err: error }, "a Postgres connection broke"));
    this.on("drain", () => (this.#answeredBytes = this.#socket.bytesWritten));
    this.once("connect", () => {
      this.#connectedAt = performance.now();
      const ticking = setInterval(() => this.#tick(), TICK_MS).unref();
      this.once("end", () => clearInterval(ticking));
    });
  }

  /** pg would wait for the running statement, however long it takes, and then for the server's goodbye. */
  override end(): Promise<void>;
  override end(callback: (error: Error) => void): void;
  override end(callback?: (error: Error) => void): Promise<void> | void {
    if (this.#closingMs === undefined && this.#isBusy) setTimeout(() => void this.#cancel(), FIRST_CANCEL_MS);
    this.#closingMs ??= 0;
    return callback ? super.end(callback) : super.end();
  }

  get #socket(): Socket {
    const { stream } = this.connection;
    if (stream instanceof Socket) return stream;
    throw new TypeError("A Postgres connection has no socket");
  }

  get #isBusy(): boolean {
    return this.readyForQuery === false && !this.#socket.destroyed;
  }

  get #session(): SessionId {
    return { pid: this.processID, connectedAt: this.#connectedAt, tag: this.#tag };
  }

  #tick(): void {
    if (this.#isCut) return;
    if (this.#closingMs !== undefined) {
      // A cancel is lost if it comes between two statements, and a function can catch it.
      if ((this.#closingMs += TICK_MS) < CLOSE_MS) void this.#cancel();
      else if (this.#isBusy) this.#goneSilent();
      else this.#cut("The connection did not close");
      return;
    }
    const { bytesRead } = this.#socket;
    if (!this.#isBusy) this.#quiet = undefined;
    else if (this.#quiet?.bytesRead === bytesRead) this.#stillQuiet(this.#quiet);
    else {
      const giveUpAtMs = this.#watch.patience.replyMs;
      this.#quiet = { bytesRead, ms: 0, lookAtMs: FIRST_LOOK_MS, giveUpAtMs, silentAtMs: Infinity, failedLooks: 0 };
    }
  }

  #stillQuiet(quiet: Quiet): void {
    quiet.ms += TICK_MS;
    if (quiet.ms >= quiet.silentAtMs) this.#goneSilent();
    else if (quiet.ms >= quiet.giveUpAtMs) void this.#giveUp();
    else if (quiet.ms >= quiet.lookAtMs) {
      quiet.lookAtMs = Infinity;
      void this.#watch.server.lookAt(this.#session).then((finding) => this.#weigh(quiet, finding));
    }
  }

  #weigh(quiet: Quiet, finding: Finding): void {
    const { replyMs, failedLooks } = this.#watch.patience;
    const sendingMs = (this.#socket.bytesWritten - this.#answeredBytes) / SLOWEST_BYTES_PER_MS;
    quiet.lookAtMs = quiet.ms + NEXT_LOOK_MS;
    quiet.failedLooks = finding === "unreachable" ? quiet.failedLooks + 1 : 0;
    // A cancel would throw that work away, only for it to be begun again.
    if (finding === "writing") quiet.giveUpAtMs = quiet.ms + replyMs;
    const isSilent = finding === "not-working" ? quiet.ms > sendingMs : quiet.failedLooks >= failedLooks;
    if (isSilent) quiet.silentAtMs = quiet.ms + IN_TRANSIT_MS;
  }

  #goneSilent(): void {
    const { server, log } = this.#watch;
    log.warn("a Postgres connection does not answer, and is replaced");
    const error = this.#cut("The connection has gone silent");
    // They went the same way, and each would take as long to find out. A pool drops one that reports an error.
    for (const other of server.idle) if (other !== this) other.emit("error", error);
  }

  async #giveUp(): Promise<void> {
    this.#isCut = true;
    // Callers must see an outage, and not the cancel's own error. PgBouncer passes on a cancel only while we are connected.
    this.#socket.pause();
    await this.#cancel();
    this.#cut(`A statement had no reply for ${this.#watch.patience.replyMs} ms`);
  }

  /** The server may never hear that the socket has closed, so its session is ended from the side. */
  #cut(reason: string): Error {
    const error = new DatabaseUnavailable(new Error(reason));
    this.#isCut = true;
    this.#socket.destroy(error);
    void this.#watch.server.terminate(this.#session);
    return error;
  }

  /** The protocol's own cancel, which needs no login and no free connection. pg's `cancel` never gives up. */
  async #cancel(): Promise<void> {
    if (!this.#isBusy) return;
    const request = Buffer.alloc(16);
    [request.length, CANCEL_REQUEST, this.processID, this.secretKey].forEach((word, at) =>
      request.writeInt32BE(word, 4 * at),
    );
    const { host, port } = this;
    const socket = connect(host.startsWith("/") ? { path: `${host}/.s.PGSQL.${port}` } : { host, port });
    socket.setTimeout(CANCEL_WAIT_MS, () => socket.destroy());
    socket.on("error", () => {}).write(request);
    await new Promise((resolve) => socket.resume().on("close", resolve));
  }
}

/**
 * Each transaction may get another server connection. So statements lose their names, which live on one connection,
 * and gain a tag by which their session can be found.
 */
function forPgBouncer(client: pg.Client, tag: string): void {
  function rewritten(statement: unknown): unknown {
    if (typeof statement === "string") return tag + statement;
    const hasText = typeof statement === "object" && statement !== null && "text" in statement;
    return hasText ? { ...statement, name: undefined, text: tag + String(statement.text) } : statement;
  }
  // oxlint-disable-next-line typescript/unbound-method -- the proxy passes `this` on
  client.query = new Proxy(client.query, {
    apply: (query, self, [statement, ...rest]: unknown[]): unknown =>
      Reflect.apply(query, self, [rewritten(statement), ...rest]),
  });
}
