/** Reads the entries of the Secrets and ConfigMaps that a function names. */

import type { ConfigMap } from "kubernetes-types/core/v1.js";
import type { Reference, ReferenceKind } from "../api/function-references.ts";
import { RESERVED_SECRETS } from "../api/names.ts";
import { ConfigMaps, Secrets } from "../kube/kinds.ts";
import { FetcherError } from "./errors.ts";
import { findObject, notFound, type KubeReader } from "./kube-reader.ts";

type Data = Pick<ConfigMap, "data" | "binaryData">;

/** As in Kubernetes, a ConfigMap's `binaryData` becomes files, but not variables. */
export type Entries = Record<"data" | "binaryData", Map<string, Buffer>>;

/** Resolves to `undefined` if an optional object does not exist, and rejects if another one does not. */
export type EntryReader = (kind: ReferenceKind, reference: Reference) => Promise<Entries | undefined>;

/** Returns a reader for one load. It reads each object once, so all files and variables see the same version. */
export function entryReader(reader: KubeReader, signal: AbortSignal): EntryReader {
  const reads = new Map<string, Promise<Data | undefined>>();
  return async (kind, { name, optional }) => {
    const isSecret = kind === "Secret";
    if (isSecret && RESERVED_SECRETS.includes(name)) {
      const message = `Secret ${name} contains Cladding's keys, so a function cannot use it.`;
      throw new FetcherError(403, "ReservedSecret", message);
    }
    const read: Promise<Data | undefined> =
      reads.get(`${kind}/${name}`) ??
      (isSecret ? findObject(reader, Secrets, name, signal) : findObject(reader, ConfigMaps, name, signal));
    reads.set(`${kind}/${name}`, read);
    const object = await read;
    if (!object && !optional) throw notFound(reader, kind, name);
    return (
      object && {
        data: decoded(object.data, isSecret ? "base64" : "utf8"),
        binaryData: decoded(object.binaryData, "base64"),
      }
    );
  };
}

function decoded(entries: Record<string, string> | undefined, encoding: BufferEncoding): Map<string, Buffer> {
  return new Map(Object.entries(entries ?? {}).map(([key, value]) => [key, Buffer.from(value, encoding)]));
}
