/** Prepares the fetcher of an idle pool pod, so that the cold start is faster. */

import { Packages } from "../api/kinds.ts";
import { Port } from "../api/names.ts";
import { FIRST_LOAD_PATH } from "../api/protocol.ts";
import { signedPost } from "../auth/sign.ts";
import { httpClient, textOf } from "../base/http-client.ts";
import { SECOND, withDeadline } from "../base/time.ts";
import type { Fetcher } from "./fetch.ts";
import { findObject } from "./kube-reader.ts";
import { START_WORKER_PATH } from "../api/worker-protocol.ts";

/**
 * Connects to the API server, and runs the specialize handler once so that V8 compiles it. Errors are
 * ignored.
 */
export async function warmUp(fetcher: Fetcher): Promise<void> {
  const { addresses, keys } = fetcher;
  const self = httpClient(addresses.sibling(Port.fetcher));
  await withDeadline(10 * SECOND, undefined, (signal) =>
    Promise.allSettled([
      findObject(fetcher, Packages, "warm-up", signal),
      // An empty request passes the signature check and is then rejected, so it does not mark the pod as
      // used.
      self(
        signedPost(
          keys?.("fetcher")[0],
          fetcher.hasWorkers ? START_WORKER_PATH : FIRST_LOAD_PATH,
          {},
          signal,
        ),
      ).then(textOf),
    ]),
  );
}
