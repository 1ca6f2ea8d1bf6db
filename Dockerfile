# The default target is Cladding's image, with every component, the CLI and the fetcher. `npm run image`
# builds it without Docker. The other targets are the runtimes and builders, as in `docker build --target
# node-builder`.
ARG BASE=node:26-slim
ARG PYTHON_BASE=python:3.13-slim

FROM --platform=$BUILDPLATFORM ${BASE} AS build
WORKDIR /app
COPY . .
RUN npm run build

FROM ${BASE} AS node-base
COPY --from=build /app/LICENSE /app/dist/THIRD-PARTY-NOTICES.txt /app/

# Users' code can start programs, so tini is PID 1 and reaps orphans. Those programs need CA certificates for
# HTTPS.
FROM node-base AS node-for-users
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates tini && rm -rf /var/lib/apt/lists
ENV HOME=/tmp
WORKDIR /tmp

FROM ${PYTHON_BASE} AS python-for-users
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates tini && rm -rf /var/lib/apt/lists
ENV HOME=/tmp
WORKDIR /tmp

FROM node-for-users AS node-env
COPY --from=build /app/dist/node-runtime.js /app/server.mjs
USER 10001:10001
ENTRYPOINT ["tini", "--", "node", "/app/server.mjs"]

FROM node-env AS binary-env
COPY --from=build /app/dist/binary-runtime.js /app/server.mjs

FROM python-for-users AS python-env
COPY runtimes/python/ /app/
RUN pip install --no-cache-dir --requirement /app/requirements.txt
USER 10001:10001
ENTRYPOINT ["tini", "--", "python3", "-u", "/app/server.py"]

FROM node-for-users AS node-builder
COPY --from=build /app/dist/builder.js /app/builder.mjs
COPY image/builder /builder
ENV BUILDER_RECIPE=node
USER 10001:10001
ENTRYPOINT ["/builder"]

FROM node-builder AS binary-builder
ENV BUILDER_RECIPE=binary

FROM python-for-users AS python-builder
# The builder runs on Node.js, which needs these libraries.
RUN apt-get update && apt-get install -y --no-install-recommends libatomic1 libstdc++6 && rm -rf /var/lib/apt/lists
COPY --from=node-base /usr/local/bin/node /usr/local/bin/
COPY --from=build /app/dist/builder.js /app/builder.mjs
COPY image/builder /builder
ENV BUILDER_RECIPE=python
USER 10001:10001
ENTRYPOINT ["/builder"]

FROM node-base AS cladding
COPY --from=build /app/package.json /app/
COPY --from=build /app/dist/*.js /app/dist/*.cjs /app/dist/
COPY image/bin/ /usr/local/bin/
USER 10001:10001
ENTRYPOINT ["clad"]
