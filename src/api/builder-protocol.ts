/**
 * What Cladding's builder server adds to Fission's builder protocol. Fission's builder has neither addition.
 */

/** Returns the prefix of each log line of one build. All builds of a pod share the container's log. */
export function logPrefix(source: string): string {
  return `[${source}] `;
}

/**
 * A header on the response to a clean request. It says that the build has been stopped and its output
 * removed.
 */
export const STOPPED_HEADER = "x-cladding-stopped";
