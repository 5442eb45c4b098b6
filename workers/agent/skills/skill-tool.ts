import type { z } from "zod";
import { ToolError, type Skill } from "../../../sdk/index.ts";
import { think } from "../actions/report.ts";
import { fleetTools } from "../fleet-tools.ts";
import type { Frame } from "../frame.ts";

/** The skills are listed in the tool's description, so that a graph with a prompt of its own shows them too. */
export function skillTool(skills: Skill[]): typeof fleetTools.skill {
  const list = skills.map(({ name, description }) => `- ${name}: ${description}`);
  return { ...fleetTools.skill, description: [fleetTools.skill.description, ...list].join("\n") };
}

export async function loadSkill(frame: Frame, skills: Skill[], { name, file }: z.infer<typeof fleetTools.skill.input>) {
  const skill = skills.find((each) => each.name === name);
  if (!skill) {
    const known = skills.map((each) => each.name).join(", ");
    throw new ToolError(`There is no skill "${name}". The skills are: ${known}`, { code: "unknown_skill" });
  }
  const text = await skill.read(file);
  think(frame, file ? `Reading ${file} of the skill ${name}` : `Loading the skill ${name}`);
  return file ? { text } : { instructions: text, files: skill.files };
}
