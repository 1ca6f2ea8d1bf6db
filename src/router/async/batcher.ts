/** Sends accepted calls to the state store. The calls that arrive while one request is under way share the next. */

import type { Acceptance, StoreClient } from "../../api/store-protocol.ts";
import type { NewInvocation } from "../../api/store-requests.ts";
import { MIB } from "../../base/streams.ts";

const MAX_CALLS = 256;
const MAX_BYTES = 4 * MIB;

interface Waiting {
  call: NewInvocation;
  resolve: (acceptance: Acceptance) => void;
  reject: (error: unknown) => void;
}

export class Batcher {
  readonly #client: StoreClient;
  /** A store has an entry while a request to it is under way. */
  readonly #waiting = new Map<string, Waiting[]>();

  constructor(client: StoreClient) {
    this.#client = client;
  }

  /** It does not retry, because the store may have accepted a call whose response was lost. */
  enqueue(store: string, call: NewInvocation): Promise<Acceptance> {
    return new Promise((resolve, reject) => {
      const waiting = this.#waiting.get(store);
      if (waiting) waiting.push({ call, resolve, reject });
      else void this.#sendAll(store, [{ call, resolve, reject }]);
    });
  }

  async #sendAll(store: string, waiting: Waiting[]): Promise<void> {
    this.#waiting.set(store, waiting);
    while (waiting.length > 0) {
      let bytes = 0;
      const end = waiting.findIndex(
        ({ call }, i) => (bytes += call.request.length) > MAX_BYTES || i === MAX_CALLS,
      );
      const batch = waiting.splice(0, end < 0 ? waiting.length : Math.max(end, 1));
      try {
        const answers = await this.#client("enqueue", store, { calls: batch.map(({ call }) => call) });
        answers.forEach((answer, i) => batch[i]?.resolve(answer));
      } catch (error) {
        // The others would each wait as long for the same failure.
        for (const { reject } of [...batch, ...waiting.splice(0)]) reject(error);
      }
    }
    this.#waiting.delete(store);
  }
}
