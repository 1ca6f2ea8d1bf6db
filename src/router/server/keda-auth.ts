/**
 * Authenticates KEDA connectors, which cannot sign requests. They use the internal listener as their HTTP
 * proxy, with a token as the proxy password.
 */

import type { IncomingMessage } from "node:http";
import type { QueueTrigger } from "../../api/kinds.ts";
import { bareMetadata } from "../../api/transforms.ts";
import { sha256 } from "../../base/data.ts";
import type { Cache } from "../../kube/cache.ts";
import { keyOf, namespaceOf, type Stored } from "../../kube/objects.ts";

/** Returns the `namespace/name` keys of the functions that a request's token may call. */
export type ConnectorGrants = (request: IncomingMessage) => string[];

export function connectorGrants(triggers: Cache<QueueTrigger>): ConnectorGrants {
  const grantsOf = ({ status }: QueueTrigger) => status?.connectorGrants ?? [];
  const triggersByToken = triggers.index((trigger) =>
    grantsOf(trigger).map(({ tokenSha256 }) => tokenSha256),
  );
  const functionsFor = (digest: string) =>
    triggersByToken(digest).flatMap((trigger) =>
      grantsOf(trigger)
        .filter(({ tokenSha256 }) => tokenSha256 === digest)
        .map((grant) => keyOf({ namespace: namespaceOf(trigger), name: grant.function })),
    );
  // A connector forwards the headers of a message, so the request can have a second header of this name.
  return (request) =>
    request.headers["proxy-authorization"] === undefined
      ? []
      : (request.headersDistinct["proxy-authorization"] ?? []).flatMap((header) => {
          const login = Buffer.from(/^Basic +(\S+)$/i.exec(header)?.[1] ?? "", "base64").toString();
          return functionsFor(sha256(login.slice(login.indexOf(":") + 1)));
        });
}

/** Removes the scheme and host from a request target. A client sends the whole URL to a proxy. */
export function withoutOrigin(target = "/"): string {
  return target.replace(/^http:\/\/[^/]*/, "");
}

export function transformQueueTrigger(trigger: Stored<QueueTrigger>): Stored<QueueTrigger> {
  const status = { connectorGrants: trigger.status?.connectorGrants };
  return { metadata: bareMetadata(trigger), spec: { topic: "" }, status };
}
