import { defineConfig } from "vitest/config";

// These install from the npm registry and conda-forge, so they are kept out of `npm test`.
export default defineConfig({
  test: { include: ["tests/packaging/*.test.ts"], testTimeout: 600_000, hookTimeout: 600_000 },
});
