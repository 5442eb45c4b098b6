import ipaddr from "ipaddr.js";

/** An entry of `TASKFLEET_ALLOW_HOSTS`: a name or a range of addresses, on one port or on all. */
export type AllowedHost = { port?: number } & ({ name: string } | { range: string });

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
