import { checkDeploy, type CheckReport, type Finding } from "../launcher/check.ts";
import { print } from "./client/print.ts";
import { compareAndExit, counted } from "./compare.ts";

export function checkCommand({ json }: { json?: boolean }): Promise<never> {
  const run = (): Promise<CheckReport> => checkDeploy(process.env);
  const matches = ({ incompatible }: CheckReport): boolean => incompatible.length === 0;
  return compareAndExit({ run, print: printReport, matches, errorCode: "not_checked" }, json);
}

function printReport({ tasks, incompatible, undecided }: CheckReport): void {
  printFindings("would not fit", incompatible);
  printFindings("could not be checked to the end", undecided);
  const fitting = tasks - incompatible.length - undecided.length;
  print(
    `${counted(tasks, "open task")}: ${fitting} would fit, ${incompatible.length} would not, ${undecided.length} undecided.`,
  );
}

/** One change to the code usually gives many tasks the same finding, so tasks are grouped under each finding. */
function printFindings(verdict: string, findings: Finding[]): void {
  const groups = new Map<string, string[]>();
  for (const { taskId, agent, message } of findings) {
    const heading = `of ${agent} ${verdict}. ${message}`;
    const ids = groups.get(heading) ?? [];
    ids.push(taskId);
    groups.set(heading, ids);
  }
  for (const [heading, ids] of groups) print(`${counted(ids.length, "task")} ${heading}\n  ${ids.join("\n  ")}\n`);
}
