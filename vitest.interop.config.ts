import { defineConfig } from "vitest/config";

// These install other people's implementations from npm and PyPI, so they are kept out of `npm test`.
export default defineConfig({
  test: {
    include: ["tests/interop/*.test.ts"],
    globalSetup: ["tests/interop/install.ts", "tests/support/global-setup.ts"],
    testTimeout: 180_000,
    hookTimeout: 180_000,
    expect: { poll: { timeout: 30_000, interval: 25 } },
  },
});
