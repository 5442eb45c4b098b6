import { shortId } from "../parts/figures.ts";
import { href } from "../route.ts";
import { useSession } from "./session.tsx";

/** Plain text for whoever cannot open the task's page. */
export function TaskLink({ id }: { id: string }) {
  if (!useSession().may("tasks")) return <span>Task {shortId(id)}</span>;
  return <a href={href(`tasks/${id}`)}>Task {shortId(id)}</a>;
}
