import type { Readable } from "node:stream";

export interface ArchiveKey {
  /** The tenant that it was uploaded for. Absent when the caller used the service's own key and named none. */
  owner?: string;
  name: string;
}

export interface Archive extends ArchiveKey {
  size: number;
}

/** Content that has been received, but that nobody can read yet. */
export interface StagedArchive {
  /** Durable once it resolves. */
  commit(): Promise<void>;
  /** Leaves nothing, even after a commit that has failed halfway. */
  discard(): Promise<void>;
}

export interface ArchiveStore {
  /** What the ids of new archives begin with. */
  readonly idPrefix: string;
  /** `content` gives exactly `size` bytes or throws. A failure leaves nothing. */
  stage(key: ArchiveKey, content: AsyncIterable<Buffer>, size: number): Promise<StagedArchive>;
  sizeOf(key: ArchiveKey): Promise<number | undefined>;
  open(key: ArchiveKey): Promise<{ size: number; content: Readable } | undefined>;
  /** Says whether there was anything to remove. */
  remove(key: ArchiveKey): Promise<boolean>;
  /** One tenant's archives, or without `owner` all of them. */
  list(owner?: string): Promise<Archive[]>;
  /** The bytes that are free, where there is an end to them. */
  freeBytes?(): Promise<number>;
  /** Clears away uploads that began before this time and never ended, where a restart does not. */
  abortUploadsBefore?(before: number): Promise<void>;
}

/** What is behind a store has failed or refused. The message is for the operator, and not for a tenant. */
export class StoreError extends Error {}

export function bytesIn(archives: Archive[]): number {
  return archives.reduce((total, { size }) => total + size, 0);
}
