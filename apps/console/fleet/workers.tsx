import { useQuery } from "@tanstack/react-query";
import { shortId } from "../parts/figures.ts";
import { Empty, Panel, Table } from "../parts/layout.tsx";
import { Loaded } from "../parts/loaded.tsx";
import { Elapsed } from "../parts/time.tsx";
import { useSession } from "../session/session.tsx";

export function Workers() {
  const { client } = useSession();
  const workers = useQuery({ queryKey: ["workers"], queryFn: () => client.workers() });
  return (
    <Loaded query={workers} what="the workers">
      {(live) => (
        <Panel title="Live workers">
          {live.length === 0 ? (
            <Empty icon="alert" title="No worker is alive">
              Tasks are accepted and kept, and run once one starts: <code>taskfleet worker</code>.
            </Empty>
          ) : (
            <Table label="Live workers" columns={["Worker", "Host", "#Process", "Agents", "Slots in use", "#Up for"]}>
              {live.map(({ id, host, pid, agents, running, concurrency, startedAt }) => (
                <tr key={id}>
                  <td>
                    <code title={id}>{shortId(id)}</code>
                  </td>
                  <td>{host}</td>
                  <td className="figure">{pid}</td>
                  <td className="wraps">{agents.join(", ")}</td>
                  <td>
                    <progress aria-hidden="true" value={running} max={concurrency} /> {running} of {concurrency}
                  </td>
                  <td className="figure">
                    <Elapsed since={startedAt} />
                  </td>
                </tr>
              ))}
            </Table>
          )}
        </Panel>
      )}
    </Loaded>
  );
}
