import type { AgentInfo } from "../../../sdk/client/index.ts";
import { Empty } from "../parts/layout.tsx";

interface WelcomeProps {
  agents: AgentInfo[];
  chosen: string;
  onChoose(this: void, agent: string): void;
  onExample(this: void, text: string, agent: string): void;
}

const EXAMPLES_SHOWN = 3;

export function Welcome({ agents, chosen, onChoose, onExample }: WelcomeProps) {
  return (
    <div className="welcome">
      <h1>Ask the fleet</h1>
      <p className="lead">Pick an agent and write below, or send one of its examples and watch it work.</p>
      {agents.length === 0 && (
        <Empty icon="fleet" title="No agent is registered">
          Agents appear once a worker starts: <code>taskfleet worker</code>.
        </Empty>
      )}
      <div className="agent-cards">
        {agents.map(({ name, description, examples }, index) => (
          <div key={name} className="card agent-card">
            <label>
              <input type="radio" name="agent" checked={name === chosen} onChange={() => onChoose(name)} />
              <strong>{name}</strong>
              {index === 0 && <span className="tag">default</span>}
            </label>
            <p className="muted">{description}</p>
            {examples.slice(0, EXAMPLES_SHOWN).map((example) => (
              <button key={example} className="example" onClick={() => onExample(example, name)}>
                {example}
              </button>
            ))}
          </div>
        ))}
      </div>
    </div>
  );
}
