import { Component, type ReactNode } from "react";
import { Notice } from "../parts/notice.tsx";

/** Keeps a failure to draw, such as code that is gone after an upgrade, from blanking the whole console. */
export class Boundary extends Component<{ what: string; children: ReactNode }, { error?: Error }> {
  override state: { error?: Error } = {};

  static getDerivedStateFromError(error: Error) {
    return { error };
  }

  override render() {
    const { error } = this.state;
    if (!error) return this.props.children;
    const reload = <button onClick={() => location.reload()}>Reload</button>;
    return (
      <Notice tone="bad" title={`${this.props.what} could not be drawn`} action={reload}>
        {error.message}
      </Notice>
    );
  }
}
