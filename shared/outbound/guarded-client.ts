import type { LookupAddress } from "node:dns";
import { lookup } from "node:dns/promises";
import http, { type IncomingMessage } from "node:http";
import https from "node:https";
import { isIP, type LookupFunction } from "node:net";
import type { Http, HttpReply, HttpRequest } from "../../sdk/index.ts";
import { hostOf, type AllowedHost } from "../settings/index.ts";
import { mayConnect } from "./address-policy.ts";

/** Below the 5 s after which many servers close an idle connection. */
const IDLE_MS = 4_000;

export interface GuardedClient extends Http {
  close(): void;
}

export class AddressRefused extends Error {
  override readonly name = "AddressRefused";

  constructor(host: string) {
    super(`${host} has no public address. To reach it, add it to TASKFLEET_ALLOW_HOSTS`);
  }
}

type Resolver = (name: string) => Promise<LookupAddress[]>;

export function createGuardedClient(
  allowed: AllowedHost[],
  resolver: Resolver = (name) => lookup(name, { all: true }),
): GuardedClient {
  const pooling = { keepAlive: true, timeout: IDLE_MS };
  const agents = { http: new http.Agent(pooling), https: new https.Agent(pooling) };
  const resolve = sharingLookups(resolver);

  function open({ url: href, method, headers, body, signal }: HttpRequest): Promise<IncomingMessage> {
    const url = new URL(href);
    const secure = url.protocol === "https:";
    const host = hostOf(url);
    const port = Number(url.port || (secure ? 443 : 80));
    const permitted = ({ address }: { address: string }): boolean => mayConnect({ host, address, port }, allowed);
    // Node looks up only names.
    if (isIP(host) && !permitted({ address: host })) throw new AddressRefused(host);

    // The socket is given only addresses that were checked, so a name cannot answer one thing and then another.
    const guardedLookup: LookupFunction = (name, { all }, done) =>
      void resolve(name).then(
        (found) => {
          const addresses = found.filter(permitted);
          if (!addresses[0]) done(new AddressRefused(host), []);
          else done(null, all ? addresses : addresses[0].address, addresses[0].family);
        },
        (error: Error) => done(error, []),
      );

    const options = { method, headers, signal, lookup: guardedLookup, agent: secure ? agents.https : agents.http };
    return new Promise((opened, failed) => {
      (secure ? https : http).request(url, options, opened).on("error", failed).end(body);
    });
  }

  return {
    async send(request) {
      const reply = await open(request);
      return { status: reply.statusCode ?? 0, headers: reply.headers, ...(await readBody(reply, request.maxBytes)) };
    },
    close() {
      agents.http.destroy();
      agents.https.destroy();
    },
  };
}

/** The system resolves only two names at a time, so many requests to one name that hangs would stop all others. */
function sharingLookups(resolver: Resolver): Resolver {
  const running = new Map<string, Promise<LookupAddress[]>>();
  return (name) => {
    const found = running.get(name) ?? resolver(name).finally(() => running.delete(name));
    running.set(name, found);
    return found;
  };
}

function readBody(reply: IncomingMessage, maxBytes: number): Promise<Pick<HttpReply, "body" | "whole">> {
  const chunks: Buffer[] = [];
  let size = 0;
  return new Promise((resolve) => {
    reply.on("data", (chunk: Buffer) => {
      chunks.push(chunk);
      size += chunk.length;
      if (size > maxBytes) reply.destroy();
    });
    reply.on("close", () =>
      resolve({ body: Buffer.concat(chunks, Math.min(size, maxBytes)), whole: reply.complete && size <= maxBytes }),
    );
  });
}
