import { Port } from "../api/names.ts";
import { signed } from "../auth/sign.ts";
import { endpoint, textOf } from "../base/http-client.ts";
import { SECOND, withDeadline } from "../base/time.ts";
import type { Fetcher } from "./fetch.ts";

/**
 * Does in the pool what a cold start would otherwise wait for: it opens the connection to the API server, and has the
 * HTTP client and the signing loaded. A failure costs only that head start.
 */
export async function warmUp({ kube, network, keys }: Fetcher): Promise<void> {
  const self = endpoint(network.sibling(Port.fetcher));
  await withDeadline(10 * SECOND, undefined, (signal) =>
    Promise.allSettled([
      kube.json({ target: "/version", signal }),
      self(signed({ key: keys?.("fetcher")[0] }, { target: "/healthz", signal })).then(textOf),
    ]),
  );
}
