import { useQuery } from "@tanstack/react-query";
import { useSession } from "./session.tsx";

/** The navigation keeps this fresh, so a row of a list need not. */
export function useAgents({ refresh = true } = {}) {
  const { client } = useSession();
  return useQuery({ queryKey: ["agents"], queryFn: () => client.agents(), enabled: refresh });
}
