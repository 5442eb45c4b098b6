import { shortId } from "../parts/figures.ts";
import { href } from "../shell/route.ts";

export function TaskLink({ id }: { id: string }) {
  return <a href={href(`tasks/${id}`)}>Task {shortId(id)}</a>;
}
