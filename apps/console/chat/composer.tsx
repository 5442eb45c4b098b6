import { useState, type KeyboardEvent } from "react";
import type { AgentInfo } from "../../../sdk/client/index.ts";
import { isFinal } from "../../../sdk/client/schemas.ts";
import { Icon } from "../parts/icon.tsx";
import { Refused } from "../parts/notice.tsx";
import type { ComposerState } from "./use-composer.ts";

export function Composer({ composer, agents }: { composer: ComposerState; agents: AgentInfo[] }) {
  const { draft, agent, metadata, last, asking, busy } = composer;
  const [showsMetadata = metadata !== "", showMetadata] = useState<boolean>();

  function onKeyDown(event: KeyboardEvent) {
    // While an input method is composing, as for Chinese, Enter picks a word.
    if (event.key !== "Enter" || event.shiftKey || event.nativeEvent.isComposing) return;
    event.preventDefault();
    composer.send(draft);
  }

  return (
    <div className="composer-dock stack">
      <Refused error={composer.error} />
      <div className="composer">
        <textarea
          aria-label={asking ? "Your answer" : "Message"}
          placeholder={asking ? `Answer: ${asking.text?.slice(0, 100)}` : `Message ${agent}`}
          rows={1}
          autoFocus={matchMedia("(pointer: fine)").matches}
          value={draft}
          onChange={(event) => composer.setDraft(event.target.value)}
          onKeyDown={onKeyDown}
        />
        {showsMetadata && !asking && (
          <input
            className="code"
            aria-label="Metadata, as JSON"
            placeholder='{"customerId": 1}'
            spellCheck={false}
            value={metadata}
            onChange={(event) => composer.setMetadata(event.target.value)}
          />
        )}
        <div className="actions">
          {!asking && (
            <>
              <select aria-label="Agent" value={agent} onChange={(event) => composer.setAgent(event.target.value)}>
                {[...new Set([...agents.map(({ name }) => name), agent])].map((name) => (
                  <option key={name}>{name}</option>
                ))}
              </select>
              {composer.setsMetadata && (
                <button className="ghost" aria-expanded={showsMetadata} onClick={() => showMetadata(!showsMetadata)}>
                  Metadata
                </button>
              )}
            </>
          )}
          <span className="grows" />
          {last && !isFinal(last.state) && (
            <button onClick={() => composer.stop(last)}>
              <Icon name="stop" />
              <span className="wide-only">Stop</span>
            </button>
          )}
          <button className="primary" disabled={busy || !draft.trim()} onClick={() => composer.send(draft)}>
            <Icon name="send" />
            <span className="wide-only">{asking ? "Answer" : "Send"}</span>
          </button>
        </div>
      </div>
    </div>
  );
}
