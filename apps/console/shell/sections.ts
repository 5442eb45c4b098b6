import type { Scope } from "../../../sdk/client/index.ts";
import type { Standing } from "../session/session.tsx";

interface Section {
  /** Its path, and its icon. */
  name: "chat" | "tasks" | "approvals" | "fleet" | "webhooks";
  label: string;
  /** Any one of these opens it. */
  scopes: Scope[];
  /** The people for whom it works although they have none. */
  also?: Standing;
}

export const SECTIONS: Section[] = [
  { name: "chat", label: "Chat", scopes: ["tasks"], also: "user" },
  { name: "tasks", label: "Tasks", scopes: ["tasks"] },
  { name: "approvals", label: "Approvals", scopes: ["tasks", "approve"], also: "approver" },
  { name: "fleet", label: "Fleet", scopes: ["admin", "deployment"] },
  { name: "webhooks", label: "Webhooks", scopes: ["tasks", "admin", "deployment"] },
];

export function sectionsFor(may: (...standings: Standing[]) => boolean): Section[] {
  return SECTIONS.filter(({ scopes, also }) => may(...scopes) || (also !== undefined && may(also)));
}
