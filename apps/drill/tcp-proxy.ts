import { once } from "node:events";
import { connect, createServer, type Socket } from "node:net";
import { freePort, loopback } from "../launcher/services/ports.ts";

export interface TcpProxy {
  port: number;
  /** While set, a connection is cut in place of passing on any chunk from the server that this accepts. */
  cutAt: ((chunk: Buffer) => boolean) | undefined;
  /** The same, but the connection goes silent. */
  silenceAt: ((chunk: Buffer) => boolean) | undefined;
  /** From now on the open connections forward nothing, and neither end hears that the other has closed. */
  silence(): void;
  /** How many silent connections their clients have yet to give up. */
  readonly stillHeld: number;
  /** While set, each new connection is silent from its start. */
  swallowing: boolean;
  /** Cuts every connection, and each new one, until it is called with false. */
  refuse(refusing: boolean): void;
  close(): void;
}

/** Spreads connections over some ports on loopback, as a load balancer does. */
export async function startTcpProxy(targets: number[]): Promise<TcpProxy> {
  const sockets = new Set<Socket>();
  /** For each connection that still forwards, the way to silence it. */
  const forwarding = new Set<() => void>();
  const held = new Set<Socket>();
  let connections = 0;
  let refusing = false;

  function track(socket: Socket): void {
    sockets.add(socket);
    socket.on("error", () => {}).on("close", () => sockets.delete(socket));
  }

  function ignore(client: Socket): void {
    const letGo = (): void => void held.delete(client);
    if (client.readable) held.add(client);
    client.unpipe().on("end", letGo).on("close", letGo).resume();
  }

  const server = createServer({ noDelay: true, allowHalfOpen: true }, (client) => {
    if (refusing) return void client.destroy();
    track(client);
    if (proxy.swallowing) return ignore(client);
    const port = targets[connections++ % targets.length] ?? 0;
    const upstream = connect({ host: loopback, port, noDelay: true });
    track(upstream);
    const silence = (): void => {
      forwarding.delete(silence);
      ignore(client);
    };
    const cut = (): void => {
      if (!forwarding.delete(silence)) return;
      client.destroy();
      upstream.destroy();
    };
    forwarding.add(silence);
    client.on("error", cut).on("close", cut).pipe(upstream);
    upstream.on("error", cut).on("end", () => forwarding.has(silence) && client.end());
    upstream.on("data", (chunk: Buffer) => {
      if (!forwarding.has(silence)) return;
      if (proxy.cutAt?.(chunk)) cut();
      else if (proxy.silenceAt?.(chunk)) silence();
      else client.write(chunk);
    });
  });
  const proxy: TcpProxy = {
    port: await freePort(),
    cutAt: undefined,
    silenceAt: undefined,
    swallowing: false,
    silence: () => forwarding.forEach((silence) => silence()),
    get stillHeld() {
      return held.size;
    },
    refuse(refuse) {
      refusing = refuse;
      if (refuse) for (const socket of sockets) socket.destroy();
    },
    close() {
      server.close();
      proxy.refuse(true);
    },
  };
  await once(server.listen(proxy.port, loopback), "listening");
  return proxy;
}

/** Postgres's CommandComplete message for a transaction that has committed. */
const COMMITTED = Buffer.from("C\0\0\0\x0bCOMMIT\0", "latin1");
/** Its ReadyForQuery message when no transaction is open. */
const IDLE = Buffer.from("Z\0\0\0\x05I", "latin1");

/** Whether a chunk from Postgres says that a batch of the task store has committed, in a transaction or by itself. */
export function endsBatch(chunk: Buffer): boolean {
  return chunk.includes('"stale" : null') && chunk.includes(IDLE);
}

export function tellsOfCommit(chunk: Buffer): boolean {
  return chunk.includes(COMMITTED) || endsBatch(chunk);
}
