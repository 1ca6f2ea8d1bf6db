# Cladding's one image: every component, the CLI and the fetcher. `npm run image` makes the same without Docker.
ARG BASE=node:26-slim

FROM --platform=$BUILDPLATFORM ${BASE} AS build
WORKDIR /app
COPY . .
RUN npm run build

FROM ${BASE}
COPY --from=build /app/package.json /app/
COPY --from=build /app/dist/*.js /app/dist/
COPY image/bin/ /usr/local/bin/
USER 10001:10001
ENTRYPOINT ["clad"]
