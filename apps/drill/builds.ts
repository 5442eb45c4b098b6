/**
 * The builds that a worker of the drill can run, chosen by its `TASKFLEET_BUILD_ID`. Each lists its versions of the
 * coded agents, and the first takes new tasks. `reworded` plays a developer's mistake: the code changed, and its
 * version did not. `both` is the fix, which keeps the old code as version 1.
 */
export const builds = {
  original: [{ version: "1", isReworded: false }],
  reworded: [{ version: "1", isReworded: true }],
  both: [
    { version: "2", isReworded: true },
    { version: "1", isReworded: false },
  ],
};

export type Build = keyof typeof builds;

export function environmentOf(build: Build): Record<string, string> {
  return { TASKFLEET_BUILD_ID: build };
}
