/** What our builder agent adds to Fission's protocol. A stock builder does neither. */

/** Starts each line that a build writes to the container's log, which all of the pod's builds share. */
export function logPrefix(source: string): string {
  return `[${source}] `;
}

/** On the answer to a clean: the source's build has been stopped, and what it made is gone too. */
export const STOPPED_HEADER = "x-cladding-stopped";
