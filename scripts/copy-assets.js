// The compiler emits only what was TypeScript, and the bundled agents' skills and the Python process are read from beside it.
import { cpSync } from "node:fs";

cpSync("bundled/city/skills", "dist/bundled/city/skills", { recursive: true });
cpSync("bundled/analyst/tools/python-process.js", "dist/bundled/analyst/tools/python-process.js");
