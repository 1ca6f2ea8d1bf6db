/** Writes YAML for Kubernetes. */

import { stringify } from "yaml";

/**
 * Serializes a value as YAML 1.1, which Kubernetes reads. In that version a string such as `yes` must be
 * quoted.
 */
export function toYaml(value: unknown): string {
  return stringify(value, { version: "1.1", lineWidth: 0, aliasDuplicateObjects: false });
}
