/** Reports the state of the links of one kind, as far as the user can read them, with the same rules as the propagator. */

import { compareText, getOrCreate } from "../../../base/data.ts";
import { ignoreStatus, type KubeClient } from "../../../kube/client.ts";
import { currentCondition } from "../../../kube/conditions.ts";
import { Events } from "../../../kube/kinds.ts";
import { keyOf, namespaceOf, refOf, selector, type Ref, type Stored } from "../../../kube/objects.ts";
import { asksFor, parseRef, sourceOf, sourceRefOf } from "../../../propagation/consent-annotations.ts";
import { EVENT_SOURCE } from "../../../propagation/event-recorder.ts";
import {
  acceptCommand,
  CLASH,
  clashStatus,
  forbiddenStatus,
  shareCommand,
  SYNCED,
  TYPE_MISMATCH,
  type LinkStatus,
} from "../../../propagation/link-messages.ts";
import {
  consentOf,
  evaluateLink,
  granteesOf,
  keysOf,
  unconfirmedShare,
  type SourceGrant,
} from "../../../propagation/link-policy.ts";
import { propagationSourceOf, type SharedKind } from "../../../propagation/shared-kinds.ts";
import {
  compareSummaries,
  limitedTo,
  summarize,
  typeMismatch,
  type Summary,
} from "../../../propagation/summary.ts";
import { acceptedSourceOf, offersOf, tenantShareFor } from "../../../propagation/tenant-shares.ts";
import { describeTenants } from "./common.ts";
import { LinkSnapshot } from "./snapshot.ts";

export interface LinkReport {
  source: string;
  /** An object, or for an offer or an acceptance, the tenants that it selects. */
  target: string;
  /** How the source gives its consent. It is empty if there is no consent, or if the user cannot see it. */
  consent: string;
  /** The keys to which the link is limited, if it is. */
  keys?: string[];
  /** For an offer or an acceptance: how many of its targets have the data, such as `5/6`. */
  synced?: string;
  state: string;
  message: string;
}

export interface Pair {
  source: Ref | undefined;
  target: Ref;
}

/** What the propagator's status says of a copy for a tenant that does not exist. */
const MISSING_COPIES: Record<string, string | undefined> = {
  SourceMissing: "The source does not exist. The copy is created when it does.",
  WriteRefused: "An admission policy, a webhook or a quota rejects the copy. The propagator keeps retrying.",
  AwaitingRestore:
    "The tenant had an object of its own under this name. The propagator waits for up to an hour for a restore to bring it.",
};

export class LinkInspector extends LinkSnapshot {
  readonly #summaries = new Map<string, Promise<Summary | undefined>>();

  /** Returns `undefined` if the user cannot list the objects of the namespace, or without one, of the whole cluster. */
  static async of(
    kube: KubeClient,
    kind: SharedKind,
    namespace: string | undefined,
  ): Promise<LinkInspector | undefined> {
    const inspector = new LinkInspector(kube, kind);
    return (await inspector.load(namespace)) ? inspector : undefined;
  }

  /** Returns whether the target accepts the source. Both are given as `namespace/name`. */
  accepts(target: string, source: string): boolean {
    const [to, from] = [parseRef(target), parseRef(source)];
    return to !== undefined && from !== undefined && asksFor(this.object(to), from);
  }

  /** Returns whether the source is shared with the target. */
  allows(source: Ref, target: Ref): boolean {
    return granteesOf(source, this).some((each) => keyOf(each) === keyOf(target));
  }

  /** Returns whether the link is one of a share with tenants. */
  isForTenants({ source, target }: Pair): boolean {
    return (
      source !== undefined &&
      Boolean(tenantShareFor(source, target, this) ?? this.#listedByOffer(source, target))
    );
  }

  /** Returns whether an offer to tenants has the link in its status, as in sync. */
  isListedAsSynced({ source, target }: Pair): boolean {
    return (
      source !== undefined &&
      this.propagationsFor(source, target).length === 0 &&
      this.#listedByOffer(source, target)?.state === SYNCED
    );
  }

  /** Returns each link in which either side names the other, and each target whose annotations are invalid. */
  pairs(): Pair[] {
    const sources = [...this.objects.all().map(refOf), ...this.propagations.all().map(propagationSourceOf)];
    const listed = (source: Ref) =>
      offersOf(source, this).flatMap(
        ({ status }) => status?.targets?.map(({ namespace, name }) => ({ namespace, name })) ?? [],
      );
    const pairs = [
      ...this.objects
        .all()
        .filter(sourceOf)
        .map((target) => ({ source: sourceRefOf(target), target: refOf(target) })),
      ...sources.flatMap((source) =>
        [...granteesOf(source, this), ...listed(source)].map((target) => ({ source, target })),
      ),
    ];
    const byKey = new Map(
      pairs.map((pair) => [`${pair.source ? keyOf(pair.source) : ""} ${keyOf(pair.target)}`, pair]),
    );
    return [...byKey].sort(([a], [b]) => compareText(a, b)).map(([, pair]) => pair);
  }

  /** Returns a report on each offer to tenants and each acceptance for them, from the status of its resource. */
  tenantReports(): (LinkReport & { from: Ref })[] {
    const offers = this.propagations
      .all()
      .flatMap((each) =>
        each.spec.tenants
          ? { resource: each, from: propagationSourceOf(each), by: "offer", keys: each.spec.keys }
          : [],
      );
    const acceptances = (this.acceptances ?? []).map((each) => ({
      resource: each,
      from: acceptedSourceOf(each),
      by: "acceptance",
      // The offer decides on the keys.
      keys: [],
    }));
    return [...offers, ...acceptances].map(({ resource, from, by, keys }) => {
      const { reason = "Unknown", message = "The propagator has not reported yet." } =
        (this.isKnownOutside(from.namespace)
          ? forbiddenStatus(from.namespace)
          : currentCondition(resource, "Ready")) ?? {};
      const [target, consent] = [
        describeTenants(resource.spec.tenants ?? {}),
        `${by} ${resource.metadata.name}`,
      ];
      const synced = reason === "Forbidden" ? undefined : resource.status?.synced;
      return { from, source: keyOf(from), target, consent, keys, synced, state: reason, message };
    });
  }

  async report({ source, target }: Pair): Promise<LinkReport> {
    const found = source && consentOf(this.object(source) ?? { metadata: source }, target, this);
    const grant = typeof found === "object" ? found : undefined;
    const isServed = source && ![source, target].some(({ namespace }) => this.isKnownOutside(namespace));
    const listed = isServed && !grant ? this.#listedByOffer(source, target) : undefined;
    const { reason, message } = listed
      ? this.#stateFromStatus(source, target, listed.state)
      : await this.#stateOf(source, target, grant);
    const consent = listed ? `offer ${listed.offer.metadata.name}` : describeGrant(grant);
    const keys = grant ? keysOf(grant) : listed?.offer.spec.keys;
    return {
      source: source ? keyOf(source) : "",
      target: keyOf(target),
      consent,
      keys,
      state: reason,
      message,
    };
  }

  /** Finds a tenant's copy in the status of an offer. That is the only way for a user who cannot read the acceptance. */
  #listedByOffer(source: Ref, target: Ref) {
    for (const offer of offersOf(source, this)) {
      const state = offer.status?.targets?.find((each) => keyOf(each) === keyOf(target))?.state;
      if (state) return { offer, state };
    }
    return undefined;
  }

  #stateFromStatus(source: Ref | undefined, target: Ref, reason: string): LinkStatus {
    if (reason === CLASH && source) return clashStatus(this.kind, source, target);
    return {
      reason,
      message: MISSING_COPIES[reason] ?? "This is the state that the propagator has last reported.",
    };
  }

  async #stateOf(source: Ref | undefined, ref: Ref, grant: SourceGrant | undefined): Promise<LinkStatus> {
    const [target, { kind }] = [this.object(ref), this];
    if (this.isKnownOutside(ref.namespace)) return forbiddenStatus(ref.namespace);
    if (!this.canList(ref.namespace))
      return {
        reason: "Unknown",
        message: `You may not list ${kind.name}s in ${ref.namespace}. Ask its owner.`,
      };
    if (source && !asksFor(target, source)) return this.#stateWithoutLink(source, ref);
    const decision = target && evaluateLink(target, this);
    if (decision?.outcome === "blocked") return decision;

    const [whole, present] = await Promise.all([source, ref].map((each) => this.#summaryOf(each)));
    const wanted = whole && limitedTo(whole, grant && keysOf(grant));
    const difference = wanted && present && compareSummaries(kind, wanted, present);
    if (source && wanted && present && difference === "equal") {
      const mismatch = typeMismatch({ ...source, type: wanted.type }, { ...ref, type: present.type });
      return mismatch ?? { reason: SYNCED, message: "Both sides consent, and the data is the same." };
    }
    if (typeof difference === "object") return difference;
    return (
      (await this.stateFromEvent(target, Boolean(difference))) ??
      stateWithoutEvent(kind, source ?? ref, ref, Boolean(difference))
    );
  }

  #stateWithoutLink(source: Ref, target: Ref): LinkStatus {
    const [{ kind }, exists, share] = [this, this.object(target), tenantShareFor(source, target, this)];
    if (share && exists) return clashStatus(kind, source, target);
    if (share)
      return (
        unconfirmedShare(share, this) ??
        this.#stateFromStatus(source, target, this.#listedByOffer(source, target)?.state ?? "Behind")
      );
    const fix = `Its owner can run: ${acceptCommand(kind, source, target)}`;
    return exists
      ? {
          reason: "NotAccepted",
          message: `${kind.name} ${keyOf(target)} has not accepted this source. ${fix}`,
        }
      : {
          reason: "NoTarget",
          message: `Whoever creates ${kind.name} ${keyOf(target)} can get the data. ${fix}`,
        };
  }

  #summaryOf(ref: Ref | undefined): Promise<Summary | undefined> {
    const read = async () => {
      const object = ref && (await this.kube.get(this.kind.objects, ref).catch(ignoreStatus(403)));
      return object && summarize(this.kind, object);
    };
    return getOrCreate(this.#summaries, ref ? keyOf(ref) : "", read);
  }

  /**
   * Returns the state from the propagator's latest Event on the target. It covers what only the propagator knows, and what
   * the user cannot read.
   */
  async stateFromEvent(target: Stored | undefined, differs = false): Promise<LinkStatus | undefined> {
    if (!target) return undefined;
    const fieldSelector = selector({ "involvedObject.uid": target.metadata.uid, source: EVENT_SOURCE });
    const events = await this.kube
      .list(Events, { namespace: namespaceOf(target), fieldSelector })
      .catch(ignoreStatus(403));
    const [last] =
      events?.items.sort((a, b) => Number(b.metadata.resourceVersion) - Number(a.metadata.resourceVersion)) ??
      [];
    if (!last?.reason || !last.message) return undefined;
    if (differs && (last.type === "Normal" || last.reason === TYPE_MISMATCH)) return undefined;
    return { reason: last.type === "Normal" ? SYNCED : last.reason, message: last.message };
  }
}

function describeGrant(grant: SourceGrant | undefined): string {
  if (grant?.by !== "resource") return grant?.by ?? "";
  return `${grant.share ? "offer" : "resource"} ${grant.name}`;
}

/** Returns the state of a link that has no usable Event from the propagator. */
function stateWithoutEvent(kind: SharedKind, source: Ref, target: Ref, differs: boolean): LinkStatus {
  if (differs)
    return {
      reason: "Behind",
      message:
        'Both sides consent, but the data differs. Check that the propagator is running: "kubectl get pods -A -l svc=propagator".',
    };
  const cause = `You may not read ${keyOf(source)}, and the propagator has recorded no recent Event.`;
  return {
    reason: "Unknown",
    message: `${cause} If the data is missing, its owner can run: ${shareCommand(kind, source, target)}`,
  };
}
