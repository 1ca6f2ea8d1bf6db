/** Stands between the components and the real API server, with its certificate, and misbehaves when told to. */
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { connect, createSecureServer, type Http2Session, type ServerHttp2Stream } from "node:http2";
import type { AddressInfo } from "node:net";
import { LOOPBACK } from "../../src/kube/address-resolver.ts";
import type { Pki } from "../../src/local/pki.ts";

export interface Refusal {
  status: number;
  /** The server has done as it was asked, and only its answer is lost. */
  afterwards?: boolean;
}

const ignore = () => undefined;

function refuse(stream: ServerHttp2Stream, status: number): void {
  if (stream.destroyed) return;
  stream.resume().respond({ ":status": status, "content-type": "application/json", "retry-after": "1" });
  stream.end(JSON.stringify({ kind: "Status", code: status, message: "an injected fault" }));
}

export async function startApiProxy(server: string, pki: Pki) {
  const sessions = new Set<Http2Session>();
  const watches = new Set<{ pause(): void; resume(): void }>();
  const proxy = {
    /** Asked for each request. */
    refusal: ignore as (isWatch: boolean) => Refusal | undefined,
    /** All but those of Leases. */
    writes: [] as string[],
    /** The watches stay open, and say nothing until the result is called. */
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
      const refusal = proxy.refusal(isWatch);
      stream.on("error", ignore);
      if (method !== "GET" && !path.includes("/leases")) proxy.writes.push(`${method} ${path}`);
      if (refusal && !refusal.afterwards) return refuse(stream, refusal.status);
      if (upstream.destroyed || upstream.closed) return session.destroy();

      const call = upstream.request(headers, { endStream: false }).on("error", () => stream.destroy());
      stream.on("close", () => call.destroy()).pipe(call);
      call.on("response", (head) => {
        if (refusal) return refuse(stream, refusal.status);
        if (stream.destroyed) return;
        stream.respond(head);
        const watch = {
          pause: () => void call.unpipe(stream),
          resume: () => void (stream.destroyed || call.pipe(stream)),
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
