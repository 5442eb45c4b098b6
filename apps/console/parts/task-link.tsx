import { href } from "../route.ts";
import { useSession } from "../session/session.tsx";
import { shortId } from "./figures.ts";

export function TaskLink({ id }: { id: string }) {
  if (!useSession().may("tasks")) return <span>Task {shortId(id)}</span>;
  return <a href={href(`tasks/${id}`)}>Task {shortId(id)}</a>;
}
