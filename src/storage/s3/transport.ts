/**
 * Connects the AWS SDK to S3 and STS, through a proxy if one is set. The SDK does not read `HTTPS_PROXY` and
 * `NO_PROXY` itself.
 */

import { NodeHttpHandler } from "@smithy/node-http-handler";
import { HttpProxyAgent } from "http-proxy-agent";
import { HttpsProxyAgent } from "https-proxy-agent";
import { getOrCreate } from "../../base/data.ts";
import { MINUTE, SECOND } from "../../base/time.ts";
import { proxyFor } from "../../kube/proxy.ts";
import { StoreError } from "../store.ts";

/**
 * The number of sockets is unlimited, because a download holds its connection for as long as the client takes
 * to read it.
 */
const POOLING = { keepAlive: true, maxSockets: Infinity, timeout: 4 * SECOND };

export function transport(): Pick<NodeHttpHandler, "handle"> {
  const byProxy = new Map<string, NodeHttpHandler>();
  return {
    handle(request, options) {
      const { protocol, hostname, port } = request;
      const proxy = proxyFor({ server: `${protocol}//${hostname}${port ? `:${port}` : ""}` });
      return getOrCreate(byProxy, proxy?.href ?? "", () => handlerFor(proxy)).handle(request, options);
    },
  };
}

function handlerFor(proxy: URL | undefined): NodeHttpHandler {
  if (proxy?.protocol.startsWith("socks"))
    throw new StoreError("a proxy for S3 must be http:// or https://, and not SOCKS");
  return new NodeHttpHandler({
    connectionTimeout: 10 * SECOND,
    socketTimeout: MINUTE,
    // `HttpProxyAgent` rewrites only the first request on a connection, so its connections are not kept
    // alive.
    httpAgent: proxy ? new HttpProxyAgent(proxy) : POOLING,
    httpsAgent: proxy ? new HttpsProxyAgent(proxy, { keepAlive: true }) : POOLING,
  });
}
