import ipaddr from "ipaddr.js";

/** An entry of `TASKFLEET_ALLOW_HOSTS`: a name or a range of addresses, on one port or on all. */
export type AllowedHost = { port?: number } & ({ name: string } | { range: string });

/** Where a connection would go: the host that the URL names, and one address of it. */
export interface Destination {
  host: string;
  address: string;
  port: number;
}

/** All of IPv6 that is routed on the internet. */
const GLOBAL_IPV6 = ipaddr.parseCIDR("2000::/3");

/** Reads `name`, `address` or `address/bits`. The first two may have a port, or be pasted as a URL. */
export function parseAllowedHost(entry: string): AllowedHost | undefined {
  if (ipaddr.isValidCIDR(entry)) return { range: entry };
  const authority = ipaddr.IPv6.isValid(entry) ? `[${entry}]` : entry.replace(/^https?:\/\/([^/]*).*$/i, "$1");
  if (/[\s/*@?#\\]/.test(authority) || !URL.canParse(`http://${authority}`)) return undefined;
  const host = hostOf(new URL(`http://${authority}`));
  const [, port] = /:(\d+)$/.exec(authority) ?? [];
  const ports = port === undefined ? {} : { port: Number(port) };
  if (!ipaddr.isValid(host)) return { name: host, ...ports };
  const address = ipaddr.process(host);
  return { range: `${address.toString()}/${address.kind() === "ipv4" ? 32 : 128}`, ...ports };
}

/** A URL's name or address, without IPv6's brackets or a name's last dot. */
export function hostOf({ hostname }: URL): string {
  return hostname.replace(/^\[|\]$|\.$/g, "");
}

/** Public addresses may be reached. Private, loopback, link-local and every other special one must be allowed. */
export function mayConnect({ host, address, port }: Destination, allowed: AllowedHost[]): boolean {
  const ip = ipaddr.process(address);
  const within = (range: ReturnType<typeof ipaddr.parseCIDR>): boolean =>
    ip.kind() === range[0].kind() && ip.match(range);
  if (ip.range() === "unicast" && (ip.kind() === "ipv4" || within(GLOBAL_IPV6))) return true;
  return allowed.some(
    (entry) =>
      (entry.port ?? port) === port && ("name" in entry ? entry.name === host : within(ipaddr.parseCIDR(entry.range))),
  );
}
