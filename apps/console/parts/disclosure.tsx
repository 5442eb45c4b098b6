import { useState, type ReactNode } from "react";
import { Icon } from "./icon.tsx";

/** Its content, which may be large, is drawn only while it is open. */
export function Disclosure(props: { summary: ReactNode; className?: string; open?: boolean; children: ReactNode }) {
  const [chosen, setChosen] = useState<boolean>();
  const open = chosen ?? props.open ?? false;
  return (
    <details
      className={props.className}
      open={open}
      onToggle={({ currentTarget }) => currentTarget.open !== open && setChosen(currentTarget.open)}
    >
      <summary>
        <Icon name="chevron" />
        {props.summary}
      </summary>
      {open && props.children}
    </details>
  );
}
