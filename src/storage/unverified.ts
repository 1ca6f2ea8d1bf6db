import { HttpError } from "../base/http-server.ts";
import { formatBytes, MIB } from "../base/streams.ts";
import type { ArchiveStore } from "./store.ts";

interface UnverifiedLimits {
  bytesPerUpload: number;
  bytes: number;
  uploads: number;
}

/** `bytesPerUpload` is what Fission's own storage takes of a signed request. */
const LIMITS: UnverifiedLimits = { bytesPerUpload: 256 * MIB, bytes: 512 * MIB, uploads: 256 };

export interface AdmittedUpload {
  /** Is shown each chunk before the store is. */
  count?: (chunk: Buffer) => void;
  /** Aborts, with the answer, when the upload has to make room. */
  signal?: AbortSignal;
  /** Call it when the upload has been stored or discarded. */
  end: () => void;
}

interface Upload {
  bytes: number;
  startedAt: number;
  stop: AbortController;
}

/**
 * The room for uploads whose signature can be checked only when their last byte has come, as with Fission's CLI and
 * fetchers. When it is full, the upload that has held the most for the longest is ended, so none can keep others out.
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
    // The other half stays free for the uploads that are known to be signed.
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
