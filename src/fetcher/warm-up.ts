import { Packages } from "../api/kinds.ts";
import { Port } from "../api/names.ts";
import { FIRST_LOAD_PATH } from "../api/protocol.ts";
import { signedPost } from "../auth/sign.ts";
import { httpClient, textOf } from "../base/http-client.ts";
import { SECOND, withDeadline } from "../base/time.ts";
import type { Fetcher } from "./fetch.ts";
import { lookUp } from "./kube-reader.ts";

/**
 * Does in the pool what a cold start would otherwise wait for: it opens the connection to the API server, and has the
 * code that takes an order compiled. A failure costs only that head start.
 */
export async function warmUp(fetcher: Fetcher): Promise<void> {
  const { addresses, keys } = fetcher;
  const self = httpClient(addresses.sibling(Port.fetcher));
  await withDeadline(10 * SECOND, undefined, (signal) =>
    Promise.allSettled([
      lookUp(fetcher, Packages, "warm-up", signal),
      // An empty order is verified and then refused, and does not use the pod.
      self(signedPost(keys?.("fetcher")[0], FIRST_LOAD_PATH, {}, signal)).then(textOf),
    ]),
  );
}
