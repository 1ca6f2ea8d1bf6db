import { expect, test } from "vitest";
import { nextWriterOf } from "./managers.ts";

const helm = { "meta.helm.sh/release-name": "shop" };

test.each([
  [{ annotations: { "fission-uid": "1", "fission-name": "shop" } }, /clad spec apply.*"shop"/],
  [
    { annotations: { "argocd.argoproj.io/tracking-id": "shop:fission.io/Function:a/b" } },
    /Argo CD application "shop"/,
  ],
  [
    { labels: { "app.kubernetes.io/instance": "shop" }, managedFields: [{ manager: "argocd-controller" }] },
    /Argo CD/,
  ],
  [{ labels: { "kustomize.toolkit.fluxcd.io/name": "shop" } }, /Flux Kustomization "shop"/],
  [{ labels: { "helm.toolkit.fluxcd.io/name": "shop" }, annotations: helm }, /Flux HelmRelease "shop"/],
  [{ labels: { "app.kubernetes.io/instance": "shop" }, annotations: helm }, /helm upgrade/],
])("%j is written again by %s", (metadata, writer) => {
  expect(nextWriterOf({ metadata })).toMatch(writer);
});

test("a label that people also set by hand names no tool", () => {
  expect(nextWriterOf({ metadata: { labels: { "app.kubernetes.io/instance": "shop" } } })).toBeUndefined();
});
