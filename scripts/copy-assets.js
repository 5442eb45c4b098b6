// The compiler emits only code, and the bundled agents' skills are read from beside it.
import { cpSync } from "node:fs";

cpSync("bundled/city/skills", "dist/bundled/city/skills", { recursive: true });
