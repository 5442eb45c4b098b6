import type { Metadata } from "../../sdk/client/schemas.ts";

/** A task's own time zone wins over the fleet's. The gateway has checked it. */
export function timeZoneOf(metadata: Metadata, fleetZone: string): string {
  return typeof metadata.timezone === "string" ? metadata.timezone : fleetZone;
}
