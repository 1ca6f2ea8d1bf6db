/**
 * An OTLP collector for gRPC. It decodes spans by the protocol's field numbers, so that it shares no code
 * with the exporter.
 */

import { once } from "node:events";
import { createServer, type Http2Session, type IncomingHttpHeaders } from "node:http2";
import type { AddressInfo } from "node:net";
import { readLimited } from "../../src/base/streams.ts";
import { LOOPBACK } from "../../src/kube/address-resolver.ts";

export interface CollectedSpan {
  service: string;
  name: string;
  traceId: string;
  id: string;
  parent?: string;
  failed: boolean;
  attributes: Record<string, string | number>;
}

/** Returns the values of one field of a protobuf message. Fixed-width numbers are returned as bytes. */
function field(message: Buffer | undefined, wanted: number): (Buffer | number)[] {
  const values = [];
  let at = 0;
  const varint = () => {
    for (let value = 0, scale = 1; ; scale *= 128) {
      value += (message![at]! & 127) * scale;
      if (message![at++]! < 128) return value;
    }
  };
  const bytes = (length: number) => message!.subarray(at, (at += length));
  while (at < (message?.length ?? 0)) {
    const tag = varint();
    const type = tag & 7;
    const value = type === 0 ? varint() : bytes(type === 2 ? varint() : type === 1 ? 8 : 4);
    if (tag >> 3 === wanted) values.push(value);
  }
  return values;
}

const parts = (message: Buffer | undefined, number: number) => field(message, number) as Buffer[];

function attributesIn(message: Buffer | undefined, number: number): CollectedSpan["attributes"] {
  return Object.fromEntries(
    parts(message, number).map((pair) => {
      const [value] = parts(pair, 2);
      return [String(parts(pair, 1)[0]), parts(value, 1)[0]?.toString() ?? Number(field(value, 3)[0])];
    }),
  );
}

function spansIn(request: Buffer): CollectedSpan[] {
  return parts(request, 1).flatMap((ofResource) =>
    parts(ofResource, 2)
      .flatMap((ofScope) => parts(ofScope, 2))
      .map((span) => ({
        service: String(attributesIn(parts(ofResource, 1)[0], 1)["service.name"]),
        name: String(parts(span, 5)[0]),
        traceId: parts(span, 1)[0]!.toString("hex"),
        id: parts(span, 2)[0]!.toString("hex"),
        parent: parts(span, 4)[0]?.toString("hex"),
        failed: field(parts(span, 15)[0], 3)[0] === 2,
        attributes: attributesIn(span, 9),
      })),
  );
}

export async function startCollector() {
  const spans: CollectedSpan[] = [];
  const heads: IncomingHttpHeaders[] = [];
  const sessions: Http2Session[] = [];
  const server = createServer((request, response) => {
    heads.push(request.headers);
    void readLimited(request).then((frame) => {
      spans.push(...spansIn(frame.subarray(5)));
      response.writeHead(200, { "content-type": "application/grpc" }).addTrailers({ "grpc-status": "0" });
      response.end(Buffer.alloc(5));
    });
  }).on("session", (session) => sessions.push(session.on("error", () => undefined)));
  await once(server.listen(0, LOOPBACK), "listening");
  return {
    endpoint: `${LOOPBACK}:${(server.address() as AddressInfo).port}`,
    spans,
    heads,
    close() {
      for (const session of sessions) session.destroy();
      server.close();
    },
  };
}
