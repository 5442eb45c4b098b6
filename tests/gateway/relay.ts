import { once } from "node:events";
import { connect, createServer, type AddressInfo, type Socket } from "node:net";
import { onTestFinished } from "vitest";

/** A TCP relay in front of a test's own server, which can cut connections as an outage or an idle limit would. */
export async function startRelay(targetUrl: string, { idleMs = 0 } = {}) {
  let target = new URL(targetUrl);
  const sockets = new Set<Socket>();
  let down = false;
  let sent = "";

  const server = createServer((client) => {
    if (down) return void client.destroy();
    const upstream = connect(Number(target.port), target.hostname);
    client.on("data", (bytes) => (sent += bytes.toString("latin1")));
    client.setTimeout(idleMs, () => client.destroy());
    for (const [from, to] of [
      [client, upstream],
      [upstream, client],
    ] as const) {
      sockets.add(from);
      from.pipe(to);
      from.on("error", () => to.destroy());
      from.on("close", () => {
        sockets.delete(from);
        to.destroy();
      });
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const cut = () => sockets.forEach((socket) => socket.destroy());
  onTestFinished(() => {
    cut();
    server.close();
  });

  const url = new URL(targetUrl);
  url.host = `127.0.0.1:${(server.address() as AddressInfo).port}`;
  return {
    url: url.href.replace(/\/$/, ""),
    /** Everything that clients have sent. */
    sent: () => sent,
    retarget: (to: string) => void (target = new URL(to)),
    goDown() {
      down = true;
      cut();
    },
    comeBack: () => void (down = false),
  };
}
