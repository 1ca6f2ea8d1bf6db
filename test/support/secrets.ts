/** Creates, changes and checks Secrets in the tests of propagation. */

import type { Secret } from "kubernetes-types/core/v1.js";
import { expect } from "vitest";
import type { KubeClient } from "../../src/kube/client.ts";
import { Events, Secrets } from "../../src/kube/kinds.ts";
import { keyOf, secretValue, type Ref } from "../../src/kube/objects.ts";
import { eventually } from "./eventually.ts";

export const TO = "to.propagation.crossplane.io";

export const granting = (...targets: Ref[]) =>
  Object.fromEntries(targets.map((target, i) => [`${TO}/${i}`, keyOf(target)]));

export const asking = ({ namespace, name }: Ref) => ({
  "from.propagation.crossplane.io/namespace": namespace,
  "from.propagation.crossplane.io/name": name,
});

/** Every password starts with this, so that a leak of any can be searched for. */
export const SECRET_MARK = "hunter2-";

/** Returns helpers for Secrets that have one key, `password`. */
export function secretsOn(kube: KubeClient) {
  const read = async (ref: Ref) => (await kube.get(Secrets, ref))!;
  const passwordOf = async (ref: Ref) =>
    secretValue(await read(ref), "password")
      ?.toString()
      .replace(SECRET_MARK, "");
  const create = (ref: Ref, annotations: Record<string, string>, password?: string, more: Secret = {}) =>
    kube.create(Secrets, {
      ...(password && { stringData: { password: SECRET_MARK + password } }),
      ...more,
      metadata: { ...ref, ...more.metadata, annotations },
    });
  const arrives = (ref: Ref, password: string | undefined) =>
    eventually(async () => expect(await passwordOf(ref)).toBe(password));
  const events = async ({ namespace, name }: Ref, reason: string) =>
    (await kube.list(Events, { namespace, fieldSelector: `involvedObject.name=${name},reason=${reason}` }))
      .items;

  return {
    read,
    passwordOf,
    create,
    arrives,
    events,
    rotate: (ref: Ref, password: string) =>
      kube.patch(Secrets, ref, { stringData: { password: SECRET_MARK + password } }),
    annotate: (ref: Ref, annotations: Record<string, string | null>) =>
      kube.patch(Secrets, ref, { metadata: { annotations } }),

    /**
     * Creates a source with the password `first` and its targets, and waits until the targets have received
     * it.
     */
    link: async (source: Ref, ...targets: Ref[]) => {
      await create(source, granting(...targets), "first");
      for (const target of targets) await create(target, asking(source));
      for (const target of targets) await arrives(target, "first");
    },

    /** Waits for the propagator's Event with this reason, and returns its message. */
    reported: (ref: Ref, reason: string) =>
      eventually(async () => {
        const found = await events(ref, reason);
        expect(found, `${keyOf(ref)} should be told ${reason}`).not.toEqual([]);
        return found[0]!.message!;
      }),
  };
}
