/**
 * What a worker of the drill can run, by its `TASKFLEET_BUILD_ID`: the versions of the coded agents, the first of which
 * takes new tasks. Whoever reworded the code did not think to change its version until tasks were held.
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
