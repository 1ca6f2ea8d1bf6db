/** Parses OCI image references. */

import { FetcherError } from "../errors.ts";

export interface ImageReference {
  /** The registry's host, with its port if it has one. */
  registry: string;
  repository: string;
  /** The digest if there is one, and otherwise the tag. */
  version: string;
}

export const DOCKER_HUB = "docker.io";

const DIGEST = /^sha256:[a-f0-9]{64}$/;
const HOST = /^(\[[\da-f:]+\]|[a-z\d][a-z\d.-]*)(:\d{1,5})?$/i;
const NAME_AND_TAG = /^([a-z\d][a-z\d._-]*(?:\/[a-z\d][a-z\d._-]*)*)(?::(\w[\w.-]{0,127}))?$/;

export function isDigest(text: string): boolean {
  return DIGEST.test(text);
}

/** Returns the host in lower case, with the aliases of Docker Hub replaced by `docker.io`. */
export function canonicalRegistry(host: string): string {
  return host.toLowerCase().replace(/^(index|registry-1)\.docker\.io$/, DOCKER_HUB);
}

/** Parses an image reference as Docker does. `pinnedDigest` is the Package's separate `oci.digest` field. */
export function parseReference(image: string, pinnedDigest?: string): ImageReference {
  const [name = "", ...digests] = image.trim().split("@");
  const [first = "", ...rest] = name.split("/");
  const hasRegistry = rest.length > 0 && (/[.:]/.test(first) || first === "localhost");
  const registry = hasRegistry ? canonicalRegistry(first) : DOCKER_HUB;
  const [, path, tag = "latest"] = NAME_AND_TAG.exec(hasRegistry ? rest.join("/") : name) ?? [];
  const isRegistry = HOST.test(registry) && URL.canParse(`https://${registry}`);
  if (!path || !isRegistry || digests.length > 1 || !digests.every(isDigest)) {
    const message = "Write oci.image as REGISTRY/name:tag or REGISTRY/name@sha256:HEX.";
    throw new FetcherError(400, "ImageInvalid", message);
  }

  const [digest = pinnedDigest] = digests;
  if (pinnedDigest && digest !== pinnedDigest) {
    const message = "oci.image and oci.digest name different digests. Remove one.";
    throw new FetcherError(400, "ImageInvalid", message);
  }
  const repository = registry === DOCKER_HUB && !path.includes("/") ? `library/${path}` : path;
  return { registry, repository, version: digest || tag };
}
