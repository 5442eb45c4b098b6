import { once } from "node:events";
import { connect, createServer, type Socket } from "node:net";
import { freePort, loopback } from "../launcher/services/ports.ts";

export interface TcpProxy {
  port: number;
  /** While set, a connection is cut in place of passing on any chunk from the server that this accepts. */
  cutAt: ((chunk: Buffer) => boolean) | undefined;
  /** Cuts every connection, and each new one, until it is called with false. */
  refuse(refusing: boolean): void;
  close(): void;
}

/** Spreads connections over some ports on loopback, as a load balancer does. */
export async function startTcpProxy(targets: number[]): Promise<TcpProxy> {
  const sockets = new Set<Socket>();
  let connections = 0;
  let refusing = false;
  const server = createServer({ noDelay: true }, (client) => {
    if (refusing) return void client.destroy();
    const upstream = connect({ host: loopback, port: targets[connections++ % targets.length] ?? 0, noDelay: true });
    const cut = (): void => {
      client.destroy();
      upstream.destroy();
    };
    for (const socket of [client, upstream]) {
      sockets.add(socket);
      socket.on("error", cut).on("close", () => sockets.delete(socket));
    }
    client.pipe(upstream);
    upstream.on("data", (chunk: Buffer) => (proxy.cutAt?.(chunk) ? cut() : client.write(chunk)));
    upstream.on("end", () => client.end());
  });
  const proxy: TcpProxy = {
    port: await freePort(),
    cutAt: undefined,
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
export const COMMITTED = Buffer.from("C\0\0\0\x0bCOMMIT\0", "latin1");
