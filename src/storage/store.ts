import type { Readable } from "node:stream";

export interface ArchiveKey {
  /** The tenant that uploaded the archive. Absent when the caller used the service's own key. */
  owner?: string;
  name: string;
}

/** Content that has been received, but that nobody can read yet. */
export interface Staged {
  size: number;
  /** Durable once it resolves. */
  commit(key: ArchiveKey): Promise<void>;
  discard(): Promise<void>;
}

export interface ArchiveStore {
  /** As the stock CLI expects it in `X-Fission-Storagetype`. */
  readonly type: string;
  idOf(key: ArchiveKey): string;
  /** `undefined` for anything that this store could not have issued. */
  keyOf(id: string): ArchiveKey | undefined;
  stage(content: Readable): Promise<Staged>;
  open(key: ArchiveKey): Promise<{ size: number; content: Readable } | undefined>;
  /** Says whether there was anything to remove. */
  remove(key: ArchiveKey): Promise<boolean>;
  /** The bytes of one tenant's archives. */
  sizeOf(owner: string): Promise<number>;
  /** One tenant's archives, or without `owner` all of them. */
  list(owner?: string): Promise<ArchiveKey[]>;
}
