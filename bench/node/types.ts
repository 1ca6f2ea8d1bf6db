/** Defines the configuration of a platform that a benchmark measures, and one measurement of it. */

export interface PlatformConfig {
  name: string;
  product: "cladding" | "fission";
  /** The chart values that differ from the defaults. */
  values?: { additionalFissionNamespaces?: string[]; tenancy?: { mode: string }; [name: string]: unknown };
  /** The number of tenants or routes, in a scenario that compares installs of different sizes. */
  size?: number;
}

export interface Sample {
  measure: string;
  /** The name of the platform or baseline that was measured. */
  of: string;
  value: number;
}
