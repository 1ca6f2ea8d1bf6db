/** The interface of an archive store, which the volume and S3 backends implement. */

import type { Readable } from "node:stream";

export interface ArchiveKey {
  /**
   * The tenant that the archive was uploaded for. It is absent if the caller used the service's own key and
   * named no tenant.
   */
  owner?: string;
  name: string;
}

export interface ArchiveInfo extends ArchiveKey {
  size: number;
}

/** An archive that has been received, but cannot be read yet. */
export interface StagedArchive {
  /** Makes the archive readable. The archive is durable when this resolves. */
  commit(): Promise<void>;
  /** Removes everything that was stored, even after a commit that failed halfway. */
  discard(): Promise<void>;
}

export interface ArchiveStore {
  /** The prefix of the IDs of new archives. */
  readonly idPrefix: string;
  /**
   * Receives an archive. `content` must yield exactly `size` bytes or throw. After a failure, nothing is left
   * in the store.
   */
  stage(key: ArchiveKey, content: AsyncIterable<Buffer>, size: number): Promise<StagedArchive>;
  sizeOf(key: ArchiveKey): Promise<number | undefined>;
  open(key: ArchiveKey): Promise<{ size: number; content: Readable } | undefined>;
  /** Removes an archive, and returns whether it existed. */
  remove(key: ArchiveKey): Promise<boolean>;
  /** Lists one tenant's archives, or all archives if `owner` is absent. */
  list(owner?: string): Promise<ArchiveInfo[]>;
  /** Returns the free space. A store without a fixed capacity does not have this method. */
  freeBytes?(): Promise<number>;
  /**
   * Aborts the unfinished uploads that began before this time. A store that removes them at startup does not
   * have this method.
   */
  abortUploadsBefore?(before: number): Promise<void>;
}

/**
 * The store's backend has failed or has rejected a request. The message is for the operator, and must not be
 * sent to a tenant.
 */
export class StoreError extends Error {}

export function bytesIn(archives: ArchiveInfo[]): number {
  return archives.reduce((total, { size }) => total + size, 0);
}
