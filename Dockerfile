# The default target is Cladding's image, with every component, the CLI, the fetcher, and the built-in Node.js and
# binary runtimes with their builders. `--target cladding-python` is the image of the built-in Python runtime.
# `npm run image` builds the same images without Docker.
ARG BASE=node:26-slim
ARG PYTHON_BASE=python:3.13-slim

FROM --platform=$BUILDPLATFORM ${BASE} AS build
WORKDIR /app
COPY . .
RUN npm run build

# This stage runs on the target platform, so that npm installs that platform's esbuild binary.
FROM ${BASE} AS app
WORKDIR /app
COPY LICENSE package.json package-lock.json ./
RUN npm ci --omit=dev --ignore-scripts --no-audit --no-fund && rm package-lock.json
COPY --from=build /app/dist/*.js /app/dist/*.cjs /app/dist/*.txt dist/
COPY templates/ templates/

# Users' code can start programs, so tini is PID 1 and reaps orphans. Those programs need CA certificates for HTTPS.
FROM ${BASE} AS node-base
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates tini && rm -rf /var/lib/apt/lists
COPY --from=app /app/ /app/
COPY image/bin/ /usr/local/bin/
COPY image/bin/clad-builder /builder
ENV HOME=/tmp
WORKDIR /tmp
USER 10001:10001

FROM ${PYTHON_BASE} AS cladding-python
# The builder runs on Node.js, which needs the last two packages.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates tini libatomic1 libstdc++6 && rm -rf /var/lib/apt/lists
COPY --from=app /usr/local/bin/node /usr/local/bin/
COPY runtimes/python/ /app/python/
# The base image has no bytecode, and a pod's user cannot write it, so each pod would compile every module again.
RUN pip install --no-cache-dir --requirement /app/python/requirements.txt \
  && python3 -m compileall -q -x '/(tests?|idlelib)/' /app/python "$(python3 -c 'import os; print(os.path.dirname(os.__file__))')"
COPY --from=build /app/LICENSE /app/package.json /app/
COPY --from=build /app/dist/*.js /app/dist/node-runtime-*.cjs /app/dist/*.txt /app/dist/
COPY image/bin/clad-runtime image/bin/clad-builder /usr/local/bin/
COPY image/bin/clad-builder /builder
ENV HOME=/tmp
WORKDIR /tmp
USER 10001:10001
ENTRYPOINT ["/usr/bin/tini", "--", "/usr/local/bin/python3", "-u", "/app/python/server.py"]

# The next six targets replace Fission's images of the same names. Each differs from its base only in what it starts.
FROM node-base AS node-env
ENTRYPOINT ["/usr/bin/tini", "--", "/usr/local/bin/node", "/app/dist/node-runtime.js"]

FROM node-base AS binary-env
ENTRYPOINT ["/usr/bin/tini", "--", "/usr/local/bin/node", "/app/dist/binary-runtime.js"]

FROM cladding-python AS python-env

FROM node-base AS node-builder
ENV BUILDER_RECIPE=node
ENTRYPOINT ["/builder"]

FROM node-builder AS binary-builder
ENV BUILDER_RECIPE=binary

FROM cladding-python AS python-builder
ENV BUILDER_RECIPE=python
ENTRYPOINT ["/builder"]

FROM node-base AS cladding
ENTRYPOINT ["clad"]
