import { href } from "../route.ts";
import { shortId } from "./figures.ts";

export function TaskLink({ id }: { id: string }) {
  return <a href={href(`tasks/${id}`)}>Task {shortId(id)}</a>;
}
