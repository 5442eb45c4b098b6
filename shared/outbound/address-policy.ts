import ipaddr from "ipaddr.js";
import type { AllowedHost } from "../settings/index.ts";

/** Where a connection would go: the host that the URL names, and one address of it. */
export interface Destination {
  host: string;
  address: string;
  port: number;
}

/** All of IPv6 that is routed on the internet. */
const GLOBAL_IPV6 = ipaddr.parseCIDR("2000::/3");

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
