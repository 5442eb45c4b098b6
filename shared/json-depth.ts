/** Validators and serializers recurse, so deeper JSON could overflow the stack. */
const MAX_JSON_DEPTH = 64;

export const TOO_DEEP = `JSON may be nested ${MAX_JSON_DEPTH} levels deep`;

export function isTooDeep(value: unknown, depth = 1): boolean {
  if (typeof value !== "object" || value === null || ArrayBuffer.isView(value)) return false;
  return depth > MAX_JSON_DEPTH || Object.values(value).some((member) => isTooDeep(member, depth + 1));
}
