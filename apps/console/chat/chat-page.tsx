import { useLayoutEffect, useRef, useState, type ReactNode } from "react";
import type { AgentInfo } from "../../../sdk/client/index.ts";
import { Icon } from "../parts/icon.tsx";
import { Empty, useTitle } from "../parts/layout.tsx";
import { Loaded } from "../parts/loaded.tsx";
import { go, href } from "../route.ts";
import { useAgents } from "../session/use-agents.ts";
import { Composer } from "./composer.tsx";
import { useConversation, useRecent, type Recent } from "./conversation.ts";
import { Exchange } from "./exchange.tsx";
import { useComposer } from "./use-composer.ts";
import { Welcome } from "./welcome.tsx";

const SHOWN_AT_ONCE = 30;

export function ChatPage({ contextId }: { contextId: string | undefined }) {
  useTitle("Chat");
  const agents = useAgents();
  const [recent, remember] = useRecent();
  const known = recent.find((each) => each.contextId === contextId);

  return (
    <div className="chat">
      {(recent.length > 0 || contextId !== undefined) && (
        <nav className="recent" aria-label="Conversations">
          <a className="button" href={href("chat")}>
            <Icon name="plus" />
            New conversation
          </a>
          {recent.map((each) => (
            <a
              key={each.contextId}
              href={href("chat", { context: each.contextId })}
              aria-current={each === known ? "true" : undefined}
            >
              <span className="clipped">{each.title}</span>
              <small className="muted">{each.agent}</small>
            </a>
          ))}
        </nav>
      )}
      {agents.data ? (
        <Thread key={contextId} contextId={contextId} agents={agents.data} known={known} remember={remember} />
      ) : (
        <div className="page">
          <h1>Chat</h1>
          <Loaded query={agents} what="the agents">
            {() => null}
          </Loaded>
        </div>
      )}
    </div>
  );
}

interface ThreadProps {
  contextId: string | undefined;
  agents: AgentInfo[];
  known: Recent | undefined;
  remember(this: void, conversation: Recent): void;
}

function Thread({ contextId, agents, known, remember }: ThreadProps) {
  const [length, setLength] = useState(SHOWN_AT_ONCE);
  const conversation = useConversation(contextId, length);
  const composer = useComposer({
    contextId,
    last: conversation.data?.tasks.at(-1),
    usualAgent: known?.agent ?? conversation.data?.turns[0]?.agent ?? agents[0]?.name,
    onSent(task, agent) {
      remember({ contextId: task.contextId, agent, title: task.input.text });
      go("chat", { context: task.contextId });
    },
  });

  return (
    <div className="thread">
      {contextId === undefined ? (
        <div className="thread-scroll">
          <Welcome agents={agents} chosen={composer.agent} onChoose={composer.setAgent} onExample={composer.send} />
        </div>
      ) : (
        <FollowsEnd>
          <h1 className="unseen">Conversation</h1>
          <Loaded query={conversation} what="the conversation">
            {({ tasks, turns, hasEarlier }) => (
              <>
                {hasEarlier && <button onClick={() => setLength(length + SHOWN_AT_ONCE)}>Show earlier requests</button>}
                {tasks.length === 0 && (
                  <Empty icon="chat" title="This conversation is empty">
                    It has not begun, or it was erased.
                  </Empty>
                )}
                {tasks.map((task, index) => (
                  <Exchange
                    key={task.id}
                    task={task}
                    turns={turns.filter(({ taskId }) => taskId === task.id)}
                    age={tasks.length - 1 - index}
                  />
                ))}
              </>
            )}
          </Loaded>
        </FollowsEnd>
      )}
      <Composer composer={composer} agents={agents} />
    </div>
  );
}

/** Keeps the end in view as the content grows, unless the reader has scrolled up. */
function FollowsEnd({ children }: { children: ReactNode }) {
  const content = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    const view = content.current?.parentElement;
    if (!view || !content.current) return undefined;
    let height = 0;
    const sizes = new ResizeObserver(() => {
      if (view.scrollTop + view.clientHeight >= height - 80) view.scrollTop = view.scrollHeight;
      height = view.scrollHeight;
    });
    sizes.observe(content.current);
    return () => sizes.disconnect();
  }, []);
  return (
    <div className="thread-scroll">
      <div ref={content} className="exchanges">
        {children}
      </div>
    </div>
  );
}
