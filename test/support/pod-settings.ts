import type { PodSettings } from "../../src/api/pods/fetcher.ts";

export const settings: PodSettings = {
  controlPlane: "cladding",
  authEnabled: true,
  fetcherImage: "ours:1",
  fetcherPullPolicy: "Never",
  runtimePullPolicy: "Never",
  fetcherResources: {},
};
