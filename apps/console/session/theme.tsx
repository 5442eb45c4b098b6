import { createContext, use, useLayoutEffect, useSyncExternalStore, type ReactNode } from "react";
import { z } from "zod";
import { useStored } from "./stored.ts";

const Theme = z.enum(["light", "dark"]);
export type Theme = z.infer<typeof Theme>;

const ThemeContext = createContext<{ theme: Theme; toggle(this: void): void }>({ theme: "light", toggle() {} });
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

export const useTheme = () => use(ThemeContext);

export function ThemeProvider({ children }: { children: ReactNode }) {
  const system = useSyncExternalStore(onSystemChange, (): Theme => (prefersDark.matches ? "dark" : "light"));
  const [chosen, choose] = useStored(localStorage, "theme", Theme.nullable(), null);
  const theme = chosen ?? system;
  const other = theme === "dark" ? "light" : "dark";
  useLayoutEffect(() => document.documentElement.setAttribute("data-theme", theme), [theme]);

  // Switching back to the system's theme follows the system again.
  const toggle = () => choose(other === system ? null : other);
  return <ThemeContext value={{ theme, toggle }}>{children}</ThemeContext>;
}

function onSystemChange(notify: () => void): () => void {
  prefersDark.addEventListener("change", notify);
  return () => prefersDark.removeEventListener("change", notify);
}
