/** Asks the state store in this pod for snapshots. Velero runs this before it backs up the volume. */

import { authEnabled, Path, Port } from "../api/names.ts";
import { STORE_PATH } from "../api/store-protocol.ts";
import { masterKeyring } from "../auth/keyring.ts";
import { signedPost } from "../auth/sign.ts";
import { httpClient, requestJson } from "../base/http-client.ts";
import { mountedPath } from "../base/pod-root.ts";
import { MINUTE, terminationSignal } from "../base/time.ts";

export async function requestSnapshots(): Promise<void> {
  const key = authEnabled() ? masterKeyring(mountedPath(Path.keys))("statestore")[0] : undefined;
  const request = signedPost(key, `${STORE_PATH}snapshot`, {}, terminationSignal());
  await requestJson(httpClient(`http://127.0.0.1:${Port.store}`), request, { timeoutMs: 30 * MINUTE });
}
