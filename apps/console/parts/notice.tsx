import type { ReactNode } from "react";
import { Icon } from "./icon.tsx";

interface NoticeProps {
  tone: "info" | "warn" | "bad";
  title: ReactNode;
  action?: ReactNode;
  children?: ReactNode;
}

export function Notice({ tone, title, action, children }: NoticeProps) {
  return (
    <div className={`notice ${tone}`} role={tone === "bad" ? "alert" : undefined}>
      <Icon name={tone === "info" ? "info" : "alert"} />
      <div>
        <strong>{title}</strong>
        {children && <p>{children}</p>}
      </div>
      {action}
    </div>
  );
}

/** Why an action failed, if it did. */
export function Refused({ error }: { error: Error | null }) {
  return error && <Notice tone="bad" title={error.message} />;
}
