import { defineConfig } from "vitest/config";

// These need PgBouncer, Compose and a Kubernetes API server, so they are kept out of `npm test`.
export default defineConfig({
  test: {
    include: ["tests/deploy/*.test.ts"],
    globalSetup: ["tests/deploy/install.ts", "tests/support/global-setup.ts"],
    testTimeout: 600_000,
    hookTimeout: 600_000,
    expect: { poll: { timeout: 120_000, interval: 100 } },
  },
});
