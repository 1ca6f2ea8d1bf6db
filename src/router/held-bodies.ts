import type { ServerResponse } from "node:http";
import { bodyOf, whenOver } from "../base/http-server.ts";
import { MIB, readAll, tapped } from "../base/streams.ts";
import { FairShare } from "./fair-share.ts";
import { clientOf } from "./headers.ts";

export class NoRoomError extends Error {}

const BODY_LIMIT = 64 * MIB;

/** A signature covers the body, so the internal listener has each in memory. This bounds them all together. */
export class HeldBodies {
  readonly #bytes: FairShare;

  constructor(capacity = 6 * BODY_LIMIT) {
    this.#bytes = new FairShare(capacity);
  }

  /** Who has sent a body is not known before its end, so meanwhile it counts against the sender's address. */
  async read({ req: request }: ServerResponse): Promise<Buffer> {
    const address = `address ${clientOf(request)}`;
    let size = 0;
    const charge = ({ length }: Buffer) => {
      this.#take(address, length);
      size += length;
    };
    return readAll(tapped(bodyOf(request), charge), BODY_LIMIT).finally(() =>
      this.#bytes.giveBack(address, size),
    );
  }

  /** From then on, and until it has been answered, it counts against the function's tenant. */
  keep({ length }: Buffer, tenant: string, response: ServerResponse): void {
    this.#take(tenant, length);
    whenOver(response, () => this.#bytes.giveBack(tenant, length));
  }

  #take(holder: string, bytes: number): void {
    if (!this.#bytes.take(holder, bytes)) throw new NoRoomError("Too many large bodies are under way.");
  }
}
