import { AgentCard } from "@a2a-js/sdk";
import type { AgentInfo, ToolInfo } from "../../../sdk/client/schemas.ts";
import type { Services } from "../services.ts";

const MODES = ["text/plain", "application/json", "*/*"];

const BEARER = { httpAuthSecurityScheme: { scheme: "Bearer", description: "An API key with the scope tasks" } };

/** Any one of the schemes will do. `legacy` has the fields of 0.3 too. */
function securityOf({ auth, oidc }: Services["settings"]): { current?: object; legacy?: object } {
  if (auth === "none") return {};
  const openId = oidc && { openIdConnectUrl: `${oidc.issuer}/.well-known/openid-configuration` };
  const company = openId && { openIdConnectSecurityScheme: openId };
  const securitySchemes = { bearer: BEARER, ...(company && { oidc: company }) };
  const names = Object.keys(securitySchemes);
  return {
    current: { securitySchemes, securityRequirements: names.map((name) => ({ schemes: { [name]: { list: [] } } })) },
    legacy: {
      securitySchemes: {
        bearer: { ...BEARER, type: "http", scheme: "bearer" },
        ...(company && { oidc: { ...company, type: "openIdConnect", ...openId } }),
      },
      security: names.map((name) => ({ [name]: [] })),
    },
  };
}

/** A 1.0 card, as JSON. With `tools` it is the extended card, which has a skill for each. */
function cardJson({ bound, settings }: Services, baseUrl: string, agent: AgentInfo, tools: ToolInfo[] = []) {
  const { name, description, version, examples, tags } = agent;
  const url = agentUrl(baseUrl, agent);
  // One gRPC port serves every agent, so the name travels in A2A's routing field.
  const grpc = { url: `${new URL(baseUrl).hostname}:${bound.grpcPort}`, protocolBinding: "GRPC", tenant: name };
  const current = [
    { url, protocolBinding: "JSONRPC" },
    { url, protocolBinding: "HTTP+JSON" },
    ...(bound.grpcPort === undefined ? [] : [grpc]),
  ];
  return {
    name,
    description,
    version,
    supportedInterfaces: [
      ...current.map((binding) => ({ ...binding, protocolVersion: "1.0" })),
      { url, protocolBinding: "JSONRPC", protocolVersion: "0.3" },
    ],
    capabilities: { streaming: true, pushNotifications: true, extendedAgentCard: true, ...typingOf(agent) },
    ...securityOf(settings).current,
    defaultInputModes: MODES,
    defaultOutputModes: MODES,
    skills: [
      { id: name, name, description, tags: tags.length > 0 ? tags : [name], examples },
      ...tools.map((tool) => ({
        id: `tool:${tool.name}`,
        name: tool.name,
        description: tool.description,
        tags: ["tool", tool.kind],
      })),
    ],
  };
}

/** A2A has no field for a schema, so they go in an extension, which a client is free to ignore. */
function typingOf({ accepts, needsData, returns }: AgentInfo): { extensions?: object[] } {
  if (!accepts && !returns) return {};
  const description =
    'JSON Schemas: `accepts` is of a message\'s data part, and `returns` of that in the artifact "data".';
  const params = { ...(accepts && { accepts, needsData }), ...(returns && { returns }) };
  return { extensions: [{ uri: "urn:taskfleet:typed-data:v1", description, params }] };
}

function agentUrl(baseUrl: string, { name }: AgentInfo): string {
  return `${baseUrl}/a2a/${name}`;
}

/** A client that did not ask for 1.0 gets the fields of 0.3 as well, so that either kind can use the card. */
export function publicCard(services: Services, baseUrl: string, agent: AgentInfo, version: string): object {
  const card = cardJson(services, baseUrl, agent);
  if (version === "1.0") return card;
  const url = agentUrl(baseUrl, agent);
  return {
    ...card,
    url,
    protocolVersion: "0.3.0",
    preferredTransport: "JSONRPC",
    supportsAuthenticatedExtendedCard: true,
    ...securityOf(services.settings).legacy,
  };
}

export function agentCard(services: Services, baseUrl: string, agent: AgentInfo, tools?: ToolInfo[]): AgentCard {
  return AgentCard.fromJSON(cardJson(services, baseUrl, agent, tools));
}
