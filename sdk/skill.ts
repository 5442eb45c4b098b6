/** A folder with a `SKILL.md`, in the Agent Skills format. */
export interface Skill {
  name: string;
  description: string;
  /** Its other files, as paths from its folder. */
  files: string[];
  /** The instructions in `SKILL.md`, or the text of one of `files`. Throws `ToolError` for anything else. */
  read(file?: string): Promise<string>;
}
