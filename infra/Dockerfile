# From the repository's root: docker build -f infra/Dockerfile -t taskfleet .
FROM node:22-bookworm-slim AS build
WORKDIR /app
COPY package.json package-lock.json .npmrc ./
RUN npm ci --ignore-scripts --no-audit --no-fund
COPY . .
RUN npm run build && npm prune --omit=dev --ignore-scripts --no-audit --no-fund

FROM node:22-bookworm-slim
ENV NODE_ENV=production
WORKDIR /app
COPY --from=build /app/package.json ./
COPY --from=build /app/node_modules node_modules
COPY --from=build /app/dist dist
# The image's `node` user, by number so that Kubernetes can tell that it is not root.
USER 1000:1000
# The gateway, the tool service, and a worker's probes.
EXPOSE 8000 8003 8004
ENTRYPOINT ["node", "/app/dist/apps/cli/main.js"]
CMD ["start"]
