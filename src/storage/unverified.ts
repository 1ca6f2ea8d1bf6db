/**
 * Limits the space used by uploads whose signature can be verified only after their last byte. Fission's CLI
 * and fetchers send such uploads.
 */

import { HttpError } from "../base/http-server.ts";
import { formatBytes, MIB } from "../base/streams.ts";
import type { ArchiveStore } from "./store.ts";

interface UnverifiedLimits {
  bytesPerUpload: number;
  bytes: number;
  uploads: number;
}

/** `bytesPerUpload` is the limit that Fission's storage service has for a signed request. */
const LIMITS: UnverifiedLimits = { bytesPerUpload: 256 * MIB, bytes: 512 * MIB, uploads: 256 };

export interface AdmittedUpload {
  /** Must be called with each chunk before the chunk goes to the store. */
  count?: (chunk: Buffer) => void;
  /** Aborts when the upload is evicted. The reason is the HTTP error to send. */
  signal?: AbortSignal;
  /** Must be called when the upload has been stored or discarded. */
  end: () => void;
}

interface Upload {
  bytes: number;
  startedAt: number;
  stop: AbortController;
}

/**
 * When a limit is reached, the upload with the largest product of size and age is evicted, so that no upload
 * can block the others.
 */
export class UnverifiedUploads {
  readonly #store: Pick<ArchiveStore, "freeBytes">;
  readonly #limits: UnverifiedLimits;
  readonly #uploads = new Set<Upload>();
  #bytes = 0;

  constructor(store: Pick<ArchiveStore, "freeBytes">, limits = LIMITS) {
    this.#store = store;
    this.#limits = limits;
  }

  async admit(size: number): Promise<AdmittedUpload> {
    const { bytesPerUpload, bytes, uploads } = this.#limits;
    if (size > bytesPerUpload)
      throw new HttpError(
        413,
        `An archive from this client may hold ${formatBytes(bytesPerUpload)} at most. Upload it with a current clad.`,
      );
    // Half of the free space is kept for uploads whose signature has been verified.
    const capacity = Math.min(bytes, (((await this.#store.freeBytes?.()) ?? Infinity) + this.#bytes) / 2);
    if (size > capacity)
      throw new HttpError(507, "The storage volume has no room for this archive. Enlarge it.");

    const upload = { bytes: 0, startedAt: performance.now(), stop: new AbortController() };
    if (this.#uploads.size >= uploads) this.#evictOne();
    this.#uploads.add(upload);
    const { signal } = upload.stop;
    return {
      signal,
      count: ({ length }) => {
        signal.throwIfAborted();
        upload.bytes += length;
        this.#bytes += length;
        while (this.#bytes > capacity) this.#evictOne();
        signal.throwIfAborted();
      },
      end: () => this.#forget(upload),
    };
  }

  #evictOne(): void {
    const now = performance.now();
    const weight = ({ bytes, startedAt }: Upload) => (bytes + 1) * (now - startedAt);
    const evicted = [...this.#uploads].reduce((a, b) => (weight(b) > weight(a) ? b : a));
    this.#forget(evicted);
    evicted.stop.abort(
      new HttpError(503, "Too many uploads are waiting for their signatures to be checked. Try again.", {
        headers: { "retry-after": "5" },
      }),
    );
  }

  #forget(upload: Upload): void {
    if (this.#uploads.delete(upload)) this.#bytes -= upload.bytes;
  }
}
