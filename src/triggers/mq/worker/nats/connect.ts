/** Opens the NATS connection of one subscription. */

import { connect, credsAuthenticator, type NatsConnection } from "@nats-io/transport-node";
import { SECOND } from "../../../../base/time.ts";
import type { NatsSubscription } from "../protocol.ts";

export async function dialNats({ servers, tls, login }: NatsSubscription): Promise<NatsConnection> {
  const { creds, ...passwordOrToken } = login;
  try {
    return await connect({
      servers,
      tls,
      ...passwordOrToken,
      ...(creds && { authenticator: credsAuthenticator(Buffer.from(creds)) }),
      name: "cladding",
      // Otherwise the client records a stack trace for each acknowledgement.
      noAsyncTraces: true,
      timeout: 5 * SECOND,
      pingInterval: 10 * SECOND,
      // The supervisor restarts the subscription with the current Secret, and reports the error on the
      // trigger.
      reconnect: false,
    });
  } catch (cause) {
    throw new Error(`Cannot connect to ${servers.join(", ")}.`, { cause });
  }
}
