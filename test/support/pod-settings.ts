/** The pod settings that unit tests use to build function and builder pods. */

import type { PodSettings } from "../../src/api/pods/fetcher.ts";

export const settings: PodSettings = {
  controlPlane: "cladding",
  authEnabled: true,
  fetcherImage: "ours:1",
  pythonImage: "python:1",
  fetcherPullPolicy: "Never",
  runtimePullPolicy: "Never",
  fetcherResources: {},
};
