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
  const item = PREFIX + name;
  const [value, setValue] = useState(() => {
    try {
      return schema.parse(JSON.parse(storage.getItem(item) ?? ""));
    } catch {
      return initial;
    }
  });
  return [
    value,
    (next) => {
      setValue(next);
      if (next === initial) storage.removeItem(item);
      else storage.setItem(item, JSON.stringify(next));
    },
  ];
}

export function forgetAllBut(name: string): void {
  for (const storage of [localStorage, sessionStorage]) {
    const items = Object.keys(storage).filter((item) => item.startsWith(PREFIX) && item !== PREFIX + name);
    for (const item of items) storage.removeItem(item);
  }
}
