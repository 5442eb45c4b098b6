import { expect, it } from "vitest";
import type { Decision } from "../../sdk/client/schemas.ts";
import type { Registry } from "../../shared/agents/index.ts";
import { checkDecision } from "../../shared/approvals/check-decision.ts";
import type { ApprovalRequest } from "../../shared/tasks/index.ts";

const inputSchema = { type: "object", properties: { to: { type: "string" } }, required: ["to"] };
const listed = { name: "mail", inputSchema: { type: "object", properties: { id: { type: "number" } } } };
const registry = { tools: async () => [listed] } as unknown as Registry;
const check = (terms: Partial<ApprovalRequest>, decision: Decision) =>
  checkDecision(registry, { kind: "call", tool: "mail", arguments: { to: "a" }, summary: "", ...terms }, decision);
const edit = (given: Record<string, unknown>): Decision => ({ decision: "approve", arguments: given });

it("checks an edit against the approval's own schema, and not that of a listed tool of the same name", async () => {
  await check({ inputSchema }, edit({ to: "b" }));
  await expect(check({ inputSchema }, edit({ to: 1 }))).rejects.toThrow(/does not fit the tool mail: to/);
  await expect(check({ inputSchema }, edit({ to: "b", id: 1 }))).rejects.toThrow('takes no "id"');
  await expect(check({}, edit({ to: "b" }))).rejects.toThrow('takes no "to"');
});

it("checks against a schema that zod cannot read, and lets a faulty one pass", async () => {
  const withNot = { type: "object", properties: { to: { not: { const: "all" } }, cc: { $ref: "#/properties/to" } } };
  await check({ inputSchema: withNot }, edit({ to: "b", cc: "c" }));
  await expect(check({ inputSchema: withNot }, edit({ cc: "all" }))).rejects.toThrow(/does not fit .*cc/);
  await check({ inputSchema: { properties: { to: { $ref: "#/nowhere" } } } }, edit({ to: "b" }));
});

it("refuses a decision that the approval does not allow", async () => {
  const plain: Partial<ApprovalRequest> = { inputSchema, allowedDecisions: ["approve", "reject"] };
  await expect(check(plain, edit({ to: "b" }))).rejects.toThrow('does not allow "edit"');
  await expect(check(plain, { decision: "resolve", result: "x" })).rejects.toThrow('does not allow "resolve"');
  await check(plain, edit({ to: "a" }));
  const other: Partial<ApprovalRequest> = { inputSchema, allowedDecisions: ["edit", "resolve"] };
  await expect(check(other, { decision: "approve" })).rejects.toThrow('does not allow "approve"');
  await expect(check(other, { decision: "reject" })).rejects.toThrow('does not allow "reject"');
  await check(other, edit({ to: "a" }));
  await check(other, { decision: "resolve", result: "x" });
});
