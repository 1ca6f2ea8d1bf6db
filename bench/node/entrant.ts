/** Defines an install that a benchmark measures, and one measurement of it. */

export interface Entrant {
  name: string;
  platform: "cladding" | "fission";
  /** The chart values that differ from the defaults. */
  values?: { additionalFissionNamespaces?: string[]; tenancy?: { mode: string } };
  /** The number of tenants or routes, in a scenario that compares installs of different sizes. */
  size?: number;
}

export interface Sample {
  measure: string;
  /** The name of the entrant or baseline that was measured. */
  of: string;
  value: number;
}
