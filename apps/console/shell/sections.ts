import type { Scope } from "../../../sdk/client/index.ts";

interface Section {
  /** Its path, and its icon. */
  name: "chat" | "tasks" | "approvals" | "fleet" | "webhooks";
  label: string;
  /** Any one of these opens it. */
  scopes: Scope[];
}

export const SECTIONS: Section[] = [
  { name: "chat", label: "Chat", scopes: ["tasks"] },
  { name: "tasks", label: "Tasks", scopes: ["tasks"] },
  { name: "approvals", label: "Approvals", scopes: ["tasks", "approve"] },
  { name: "fleet", label: "Fleet", scopes: ["admin", "deployment"] },
  { name: "webhooks", label: "Webhooks", scopes: ["tasks", "admin", "deployment"] },
];
