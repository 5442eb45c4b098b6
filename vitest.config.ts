import { availableParallelism } from "node:os";
import { defineConfig, type TestProjectInlineConfiguration, type TestUserConfig } from "vitest/config";

const servers = "tests/support/global-setup.ts";

/** Tests wait on real servers and processes, so a limit only catches a hang. */
function suite(name: string, limitMs: number, test: TestUserConfig): TestProjectInlineConfiguration {
  const expect = { poll: { timeout: limitMs / 2, interval: 25 } };
  return {
    test: {
      name,
      include: [`tests/${name}/**/*.test.ts`],
      testTimeout: limitMs,
      hookTimeout: limitMs,
      expect,
      ...test,
    },
  };
}

export default defineConfig({
  test: {
    maxWorkers: Math.min(availableParallelism() + 1, 8),
    projects: [
      suite("main", 120_000, {
        include: ["tests/**/*.test.ts"],
        exclude: [
          "tests/{processes,size,long-lived,models,prompt,graphs,people,security,bundled,analyst,interop,deploy,packaging}/**",
        ],
        globalSetup: servers,
        // Loading LangChain takes seconds, so a worker does it once. Each file has its own database and Redis.
        isolate: false,
      }),
      // Each of these tests starts and kills several processes.
      suite("processes", 180_000, { globalSetup: servers, isolate: false }),
      // These move hundreds of megabytes.
      suite("size", 120_000, { globalSetup: servers, isolate: false }),
      suite("long-lived", 120_000, { globalSetup: servers, isolate: false }),
      suite("models", 120_000, {
        include: ["tests/{models,prompt}/**/*.test.ts"],
        globalSetup: servers,
        isolate: false,
      }),
      suite("graphs", 120_000, { globalSetup: servers, isolate: false }),
      suite("people", 120_000, {
        include: ["tests/{people,security}/**/*.test.ts"],
        globalSetup: servers,
        isolate: false,
      }),
      suite("bundled", 120_000, {
        include: ["tests/{bundled,analyst}/**/*.test.ts"],
        globalSetup: servers,
        isolate: false,
      }),
      // The rest install programs from npm, PyPI and conda-forge.
      suite("interop", 180_000, { globalSetup: ["tests/interop/install.ts", servers], fileParallelism: false }),
      suite("deploy", 600_000, { globalSetup: ["tests/deploy/install.ts", servers], fileParallelism: false }),
      suite("packaging", 600_000, {}),
    ],
  },
});
