/** Corrects the TLS server names that the Kafka and NATS clients use for a broker with an IP address. */

import { syncBuiltinESMExports } from "node:module";
import { isIP } from "node:net";
import tls, { type ConnectionOptions } from "node:tls";
import { isRecord } from "../../../base/data.ts";
import { dialledHost } from "./sockets.ts";

/**
 * Patches this thread's `tls.connect`, so that the certificate of such a broker is checked against its IP
 * address.
 *
 * The Kafka client sends the address as the server name, which TLS forbids and Node 26 rejects. The NATS
 * client gives no name and no host, so Node checks the certificate against `localhost`. Neither client has an
 * option that applies to each connection.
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
