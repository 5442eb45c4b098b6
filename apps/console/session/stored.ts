import { useState } from "react";
import type { z } from "zod";

const PREFIX = "taskfleet.";

/** State that outlives a reload. What is stored under `name` is ignored unless it fits `schema`. */
export function useStored<Value>(
  storage: Storage,
  name: string,
  schema: z.ZodType<Value>,
  initial: Value,
): [Value, (value: Value) => void] {
  const [value, setValue] = useState(() => readStored(storage, name, schema) ?? initial);
  return [
    value,
    (next) => {
      setValue(next);
      writeStored(storage, name, next === initial ? undefined : next);
    },
  ];
}

export function readStored<Value>(storage: Storage, name: string, schema: z.ZodType<Value>): Value | undefined {
  try {
    return schema.parse(JSON.parse(storage.getItem(PREFIX + name) ?? ""));
  } catch {
    return undefined;
  }
}

export function writeStored(storage: Storage, name: string, value: unknown): void {
  if (value === undefined) storage.removeItem(PREFIX + name);
  else storage.setItem(PREFIX + name, JSON.stringify(value));
}

export function forgetAllBut(name: string): void {
  for (const storage of [localStorage, sessionStorage]) {
    const items = Object.keys(storage).filter((item) => item.startsWith(PREFIX) && item !== PREFIX + name);
    for (const item of items) storage.removeItem(item);
  }
}
