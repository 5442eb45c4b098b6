import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["tests/**/*.test.ts"],
    exclude: ["tests/packaging/**", "tests/interop/**", "tests/deploy/**"],
    globalSetup: "tests/support/global-setup.ts",
    // Tests wait on real servers and processes, so these limits only catch a hang.
    testTimeout: 60_000,
    hookTimeout: 120_000,
    expect: { poll: { timeout: 30_000, interval: 25 } },
  },
});
