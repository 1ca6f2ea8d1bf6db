/** The program of the pod that `api/forwarder.ts` describes. */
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

/** On loopback, where a port-forward arrives and no other pod can connect. */
function relay(ownPort: number, host: string, port: number): void {
  const server = createServer({ noDelay: true }, (client) => {
    const service = connect({ host, port, noDelay: true });
    client.on("error", () => undefined).on("close", () => service.destroy());
    service.on("error", (error) => {
      log.warn("a connection has failed", { service: host, error });
      client.end();
    });
    client.pipe(service).pipe(client);
    // What is still being sent to a Service that has closed is dropped, or the client would never see the end.
    service.on("close", () => client.resume());
  });
  server.maxConnections = 256;
  server.listen(ownPort, LOOPBACK);
}
