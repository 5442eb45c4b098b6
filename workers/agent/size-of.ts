import { isFile } from "../../shared/large-values/index.ts";

export interface Size {
  total: number;
  /** The part of that which is files in base64. */
  files: number;
}

/** The quotes and the comma around a string, or the digits of a small number. */
const OVERHEAD = 3;

/**
 * About the bytes of a value's JSON, found without writing it. It stops soon after `enough` that are no files. `known` has the
 * sizes of parts that never change.
 */
export function sizeOf(whole: unknown, enough = Infinity, known?: WeakMap<object, Size>): Size {
  const size = { total: 0, files: 0 };
  const around = new Set<object>();

  function add(value: unknown, field: string): void {
    size.total += OVERHEAD;
    if (typeof value === "string") {
      const file = isFile(value, field);
      if (file) size.files += value.length;
      size.total += file || value.length > enough ? value.length : Buffer.byteLength(value);
    } else if (typeof value === "number") size.total += String(value).length - 1;
    else if (typeof value === "object" && value !== null && !around.has(value)) {
      const part = known?.get(value);
      if (!part) return addMembers(value);
      size.total += part.total;
      size.files += part.files;
    }
  }

  function addMembers(value: object): void {
    around.add(value);
    if (ArrayBuffer.isView(value)) size.total += value.byteLength * OVERHEAD;
    else if (hasToJson(value)) add(value.toJSON(), "");
    else if (Array.isArray(value) || value instanceof Set || value instanceof Map) {
      for (const item of value) {
        add(item, "");
        if (size.total - size.files > enough) break;
      }
    } else {
      for (const name of Object.keys(value)) {
        size.total += name.length + OVERHEAD;
        add(Reflect.get(value, name), name);
        if (size.total - size.files > enough) break;
      }
    }
    around.delete(value);
  }

  add(whole, "");
  return size;
}

export function hasToJson(value: object): value is { toJSON(): unknown } {
  return "toJSON" in value && typeof value.toJSON === "function";
}
