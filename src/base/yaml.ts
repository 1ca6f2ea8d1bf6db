import { stringify } from "yaml";

/** In YAML 1.1, which is what Kubernetes reads: there, a bare `yes` is not a string. */
export function toYaml(value: unknown): string {
  return stringify(value, { version: "1.1", lineWidth: 0, aliasDuplicateObjects: false });
}
