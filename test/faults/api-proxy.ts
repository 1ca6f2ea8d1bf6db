/**
 * A proxy between the components and the real API server that injects faults. It uses the API server's
 * certificate.
 */

import { once } from "node:events";
import { readFileSync } from "node:fs";
import { connect, createSecureServer, type Http2Session, type ServerHttp2Stream } from "node:http2";
import type { AddressInfo } from "node:net";
import { LOOPBACK } from "../../src/kube/address-resolver.ts";
import type { Pki } from "../../src/local/pki.ts";

export interface InjectedError {
  status: number;
  /** If true, the API server executes the request and only its response is replaced. */
  afterExecuting?: boolean;
}

const ignore = () => undefined;

function sendError(stream: ServerHttp2Stream, status: number): void {
  if (stream.destroyed) return;
  stream.resume().respond({ ":status": status, "content-type": "application/json", "retry-after": "1" });
  stream.end(JSON.stringify({ kind: "Status", code: status, message: "an injected fault" }));
}

export async function startApiProxy(server: string, pki: Pki) {
  const sessions = new Set<Http2Session>();
  const watches = new Set<{ pause(): void; resume(): void }>();
  const proxy = {
    /** Called for each request. Returns the error to inject, if any. */
    injectedError: ignore as (isWatch: boolean) => InjectedError | undefined,
    /** The write requests, except those for Leases. */
    writes: [] as string[],
    /** Pauses the events of all open watches, and returns a function that resumes them. */
    stall() {
      const stalled = [...watches];
      for (const watch of stalled) watch.pause();
      return () => stalled.forEach((watch) => watch.resume());
    },
    cut: () => sessions.forEach((session) => session.destroy()),
  };

  const listener = createSecureServer({
    cert: readFileSync(pki.cert("apiserver")),
    key: readFileSync(pki.key("apiserver")),
    settings: { maxConcurrentStreams: 100 },
  });
  listener.on("session", (session) => {
    const upstream = connect(server, { ca: readFileSync(pki.cert("cluster-ca")) });
    sessions.add(session);
    upstream.on("error", ignore).on("close", () => session.destroy());
    session.on("error", ignore).on("close", () => sessions.delete(session) && upstream.destroy());

    session.on("stream", (stream, headers) => {
      const { ":method": method, ":path": path = "" } = headers;
      const isWatch = path.includes("watch=true");
      const injectedError = proxy.injectedError(isWatch);
      stream.on("error", ignore);
      if (method !== "GET" && !path.includes("/leases")) proxy.writes.push(`${method} ${path}`);
      if (injectedError && !injectedError.afterExecuting) return sendError(stream, injectedError.status);
      if (upstream.destroyed || upstream.closed) return session.destroy();

      const upstreamRequest = upstream
        .request(headers, { endStream: false })
        .on("error", () => stream.destroy());
      stream.on("close", () => upstreamRequest.destroy()).pipe(upstreamRequest);
      upstreamRequest.on("response", (responseHeaders) => {
        if (injectedError) return sendError(stream, injectedError.status);
        if (stream.destroyed) return;
        stream.respond(responseHeaders);
        const watch = {
          pause: () => void upstreamRequest.unpipe(stream),
          resume: () => void (stream.destroyed || upstreamRequest.pipe(stream)),
        };
        watch.resume();
        if (isWatch) watches.add(watch);
        stream.on("close", () => watches.delete(watch));
      });
    });
  });
  await once(listener.listen(0, LOOPBACK), "listening");

  return Object.assign(proxy, {
    port: (listener.address() as AddressInfo).port,
    close() {
      proxy.cut();
      listener.close();
    },
  });
}
