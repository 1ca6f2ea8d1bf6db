import { syncBuiltinESMExports } from "node:module";
import { isIP } from "node:net";
import tls, { type ConnectionOptions } from "node:tls";
import { isRecord } from "../../../base/data.ts";
import { dialledHost } from "./sockets.ts";

/**
 * Has this thread's TLS connections check a broker that is known by its IP address against that address. Kafka's client
 * gives the address as the server name, which TLS forbids and Node 26 refuses. NATS's gives neither a name nor a host,
 * and Node then checks the certificate against `localhost`. Neither has an option that applies to each connection.
 */
export function correctServerNames(): void {
  const connect = tls.connect as (...given: unknown[]) => tls.TLSSocket;
  tls.connect = (...given: unknown[]) =>
    connect(...given.map((each) => (isRecord(each) ? corrected(each) : each)));
  syncBuiltinESMExports();
}

function corrected({ servername, ...options }: ConnectionOptions): ConnectionOptions {
  if (servername && !isIP(servername)) return { ...options, servername };
  const host = servername || (options.socket && dialledHost(options.socket));
  return host ? { ...options, host } : options;
}
