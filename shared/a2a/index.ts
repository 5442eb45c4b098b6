// Tasks and messages in the shapes of the A2A protocol.

export { fromParts, Part, toParts } from "./parts.ts";
export {
  A2A_STATES,
  answerArtifact,
  DATA_ARTIFACT,
  dataArtifacts,
  directReply,
  namedArtifact,
  toArtifacts,
  toHistory,
  toStatus,
  toTask,
} from "./shapes.ts";
export { exchangesOf, HistoryLength, plainSnapshot, presenter, snapshot } from "./snapshots.ts";
