/**
 * The entry point of the forwarder pod, which `api/forwarder.ts` describes. It relays port-forwards to two
 * Services.
 */

import { connect, createServer } from "node:net";
import { Port } from "../api/names.ts";
import { STORAGE_SERVICE } from "../api/protocol.ts";
import { stdoutLogger as log } from "../base/log.ts";
import { terminationSignal, whenAborted } from "../base/time.ts";
import { LOOPBACK } from "../kube/address-resolver.ts";

export async function runForwarder(): Promise<void> {
  relay(Port.storage, STORAGE_SERVICE, Port.service);
  relay(Port.routerInternal, "router-internal", Number(process.env.CLADDING_ROUTER_INTERNAL_PORT));
  await whenAborted(terminationSignal());
  process.exit();
}

/**
 * Relays TCP connections to a Service. It listens on loopback, which a port-forward can reach and other pods
 * cannot.
 */
function relay(listenPort: number, host: string, port: number): void {
  const server = createServer({ noDelay: true }, (client) => {
    const service = connect({ host, port, noDelay: true });
    client.on("error", () => undefined).on("close", () => service.destroy());
    service.on("error", (error) => {
      log.warn("a connection has failed", { service: host, error });
      client.end();
    });
    client.pipe(service).pipe(client);
    // Discard what the client still sends after the Service has closed. Otherwise the client would never see
    // the close.
    service.on("close", () => client.resume());
  });
  server.maxConnections = 256;
  server.listen(listenPort, LOOPBACK);
}
