import { availableParallelism } from "node:os";
import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["tests/**/*.test.ts"],
    exclude: ["tests/packaging/**", "tests/interop/**", "tests/deploy/**"],
    globalSetup: "tests/support/global-setup.ts",
    // Loading LangChain takes seconds, so a worker does it once. Each file has its own database and Redis.
    isolate: false,
    maxWorkers: Math.min(availableParallelism() + 1, 8),
    // Tests wait on real servers and processes, so these limits only catch a hang.
    testTimeout: 60_000,
    hookTimeout: 120_000,
    expect: { poll: { timeout: 30_000, interval: 25 } },
  },
});
