import type * as A2A from "@a2a-js/sdk";
import { Role, SendMessageRequest } from "@a2a-js/sdk";
import { z } from "zod";
import { Decision } from "../../../sdk/client/schemas.ts";
import type { AgentRequest, Artifact, Message } from "../../../sdk/index.ts";
import { DATA_ARTIFACT, fromParts, Part, toParts } from "../../../shared/a2a/index.ts";
import { RemoteConfirmation } from "../../../shared/tools/index.ts";

// What is said to a remote agent, and what its tasks mean here.

const MAX_NAME_LENGTH = 190;

/** Asks for the task at once, so that its id can be stored before the work is done. */
export function sendRequest(
  content: Message,
  ids: { messageId: string; contextId?: string; taskId?: string; metadata?: { questionId: string } },
): A2A.SendMessageRequest {
  const request = SendMessageRequest.fromJSON({
    message: { ...ids, role: Role.ROLE_USER },
    configuration: { returnImmediately: true },
  });
  request.message?.parts.push(...toParts(content));
  return request;
}

/** The request with what was learned before a handoff. The task's metadata is the fleet's own, and stays here. */
export function openingOf({ text, data, files, handedOver }: AgentRequest): Message {
  const answers = (handedOver?.answers ?? []).map(({ question, answer }) => `${question}\n${answer.text}`);
  return { text: [text, ...answers, handedOver?.note].filter(Boolean).join("\n\n"), data, files };
}

/** The data that a fleet may take for a decision. */
const FleetDecision = z.looseObject({ approvalId: z.uuid(), decision: Decision.shape.decision });

/**
 * Why an answer must not be passed on, if so. Another fleet would take a decision in it as made with our key, which may have
 * rights there that whoever answers here has not. A confirmation that they were shown is theirs to decide.
 */
export function objectionTo(answer: Message, asked: Message): string | undefined {
  const decision = FleetDecision.safeParse(answer.data).data;
  if (!decision) return undefined;
  if (decision.approvalId !== RemoteConfirmation.safeParse(asked.data).data?.approvalId) {
    return "A reply cannot decide another fleet's approval: decide it there, and then reply";
  }
  return "onBehalfOf" in decision ? 'A decision that is passed on cannot have "onBehalfOf"' : undefined;
}

export function contentOf(parts: A2A.Part[] = []): Message {
  return fromParts(parts.flatMap((part) => Part.safeParse(part).data ?? []));
}

/** A task as it stands after one event of its stream. */
export function advanced(task: A2A.Task, { payload }: A2A.StreamResponse): A2A.Task {
  if (payload?.$case === "task") return payload.value;
  if (payload?.$case === "statusUpdate") return { ...task, status: payload.value.status };
  if (payload?.$case !== "artifactUpdate" || !payload.value.artifact) return task;
  const { artifact, append } = payload.value;
  const earlier = task.artifacts.find(({ artifactId }) => artifactId === artifact.artifactId);
  if (!earlier) return { ...task, artifacts: [...task.artifacts, artifact] };
  const joined = append ? { ...earlier, parts: [...earlier.parts, ...artifact.parts] } : artifact;
  return { ...task, artifacts: task.artifacts.map((each) => (each === earlier ? joined : each)) };
}

function answerArtifact({ artifacts }: A2A.Task): A2A.Artifact | undefined {
  return artifacts.find(({ parts }) => parts.every(({ content, filename }) => content?.$case === "text" && !filename));
}

/** The text of the first artifact that has nothing else, if there is one. */
export function answerOf(task: A2A.Task): string | undefined {
  const artifact = answerArtifact(task);
  return artifact && textOf(artifact);
}

/** An artifact's text parts are chunks, so nothing goes between them. */
function textOf({ parts }: A2A.Artifact): string {
  return parts.map(({ content }) => (content?.$case === "text" ? content.value : "")).join("");
}

/** Every artifact but the answer. */
export function artifactsOf(task: A2A.Task): Artifact[] {
  const answer = answerArtifact(task);
  return task.artifacts
    .filter((artifact) => artifact !== answer)
    .flatMap((artifact) => {
      const name = artifact.name || artifact.parts[0]?.filename || artifact.artifactId || "artifact";
      const about = { name, description: artifact.description || undefined };
      return split(about, { ...contentOf(artifact.parts), text: textOf(artifact) });
    });
}

/** The artifact with an agent's result: the one that a fleet sends, or else the last that has data. */
export function resultArtifact({ artifacts }: A2A.Task): A2A.Artifact | undefined {
  const withData = artifacts.filter(({ parts }) => parts.some(({ content }) => content?.$case === "data"));
  return withData.find(({ artifactId }) => artifactId === DATA_ARTIFACT) ?? withData.at(-1);
}

/** The data and files of a message, whose text is the answer. */
export function attachmentsOf(content: Message): Artifact[] {
  return content.data === undefined && !content.files ? [] : split({ name: "reply" }, { ...content, text: "" });
}

/** An artifact of ours holds one file. */
function split(about: Pick<Artifact, "name" | "description">, { text, data, files = [] }: Message): Artifact[] {
  const [file, ...others] = files;
  return [{ ...about, text: text || undefined, data, file }, ...others.map((other) => ({ ...about, file: other }))];
}

/** Here a name is unique in its task, where A2A lets artifacts share one. */
export function withUniqueNames(artifacts: Artifact[]): Artifact[] {
  const taken = new Set<string>();
  return artifacts.map((artifact) => {
    const base = artifact.name.slice(0, MAX_NAME_LENGTH);
    let name = base;
    for (let copy = 2; taken.has(name); copy++) name = `${base} (${copy})`;
    taken.add(name);
    return { ...artifact, name };
  });
}
