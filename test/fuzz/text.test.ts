/** Property tests for the parsers of text: path templates, schedules, sharing annotations and signatures. */

import fc from "fast-check";
import { expect } from "vitest";
import { parseSchedule } from "../../src/api/cron/schedule.ts";
import { authHeaders } from "../../src/auth/sign.ts";
import { Verification } from "../../src/auth/verify.ts";
import { sha256 } from "../../src/base/data.ts";
import { UserError } from "../../src/base/errors.ts";
import { HttpError } from "../../src/base/http-server.ts";
import { keyOf } from "../../src/kube/objects.ts";
import {
  grantKey,
  grantsOf,
  parseRef,
  sourceOf,
  withoutGrant,
  withSource,
  type AnnotationChanges,
} from "../../src/propagation/consent-annotations.ts";
import { compileTemplate, TemplateError } from "../../src/router/routing/path-template.ts";
import { fuzz, textFrom, unlessRejected } from "./fuzzing.ts";

const EXPRESSION = "[a-z] [^/] . + * ? | ( ) (?: (?i) (?P<v0> {2} {1,9} \\d \\ ^ $ a /".split(" ");
const template = fc
  .array(
    fc.oneof(
      textFrom(["/", "a", ".", "{b}", "{c:.*}", "{", "}", "%2F"], 3),
      textFrom(EXPRESSION, 5).map((pattern) => `{d:${pattern}}`),
    ),
    { maxLength: 3 },
  )
  .map((parts) => `/${parts.join("")}`);

fuzz(
  "a path template is rejected, or each path that it matches has a cost and can be rebuilt from its variables",
  fc.tuple(template, textFrom(["a", "aa", "/", "1", "."], 3)),
  () =>
    ([text, value]) => {
      const compiled = unlessRejected(TemplateError, () => compileTemplate(text));
      const path = compiled?.fixed.join(value) ?? "";
      const params = compiled?.match(path);
      if (!compiled || !params) return;
      expect(compiled.costOf(path)).toBeGreaterThan(0);
      const values = params.map(([, each]) => each);
      expect(compiled.fixed.join("\u{10FFFD}").replace(/\u{10FFFD}/gu, () => values.shift()!)).toBe(path);
    },
);

const field = fc.oneof(
  fc.constantFrom("*", "*", "?", "1", "2", "*/5", "1-3", "29", "31", "MON", "feb"),
  textFrom(["*", "/", "-", ",", "0", "1", "7", "60", "SUN", "99999999999999999999"], 4),
);
const schedule = fc
  .tuple(
    fc.constantFrom("", "", "TZ=Europe/Berlin ", "CRON_TZ=Australia/Lord_Howe ", "TZ=No/Where "),
    fc.oneof(
      fc.array(field, { minLength: 5, maxLength: 6 }).map((fields) => fields.join(" ")),
      textFrom(["1", "0", ".", "h", "m", "s", "ms", "-", "9".repeat(200)], 5).map((each) => `@every ${each}`),
    ),
  )
  .map((parts) => parts.join(""));

fuzz(
  "a schedule is rejected, or its next tick is a whole second in the future and is not skipped just before it is due",
  fc.tuple(schedule, fc.integer({ min: Date.UTC(2020, 0), max: Date.UTC(2090, 0) })),
  () =>
    ([text, now]) => {
      const next = unlessRejected(UserError, () => parseSchedule(text, now));
      if (!next) return;
      const tick = next(now);
      expect([tick > now, tick % 1000, new Date(tick).getTime()]).toEqual([true, 0, tick]);
      expect(next(tick - 1)).toBe(tick);
    },
);

const name = fc.constantFrom("a", "b", "a-b", "b-a");
const ref = fc.record({ namespace: name, name });
const annotations = fc.dictionary(
  fc
    .tuple(
      fc.constantFrom(
        ...["to.propagation", "to.propagate", "from.propagation"].map((start) => `${start}.crossplane.io/`),
        "to.propagation.crossplane.io",
        "crossplane.io/propagate-to-",
        "crossplane.io/propagate-from-",
      ),
      fc.constantFrom("", "name", "namespace", "a-b", "a-b-a", "0"),
    )
    .map((parts) => parts.join("")),
  fc.oneof(name, ref.map(keyOf), textFrom(["true", "a/b", "b/a", "a", "/", ",", " ", "\n"], 5)),
  { maxKeys: 6 },
);
const patched = (given: Record<string, string>, changes: AnnotationChanges) => {
  const entries = Object.entries({ ...given, ...changes }).filter(([, value]) => value !== null);
  return { metadata: { annotations: Object.fromEntries(entries) as Record<string, string> } };
};

fuzz(
  "for any annotations on a Secret, sharing adds a grant, revoking removes only that grant, and accepting sets the source",
  fc.tuple(annotations, ref),
  () =>
    ([given, other]) => {
      const before = [...grantsOf(patched(given, {})).named.keys()];
      for (const key of before) expect(parseRef(key)).toBeDefined();

      const shared = grantsOf(patched(given, { [grantKey(other, given)]: keyOf(other) }));
      expect(new Set(shared.named.keys())).toEqual(new Set([...before, keyOf(other)]));

      const { named, plain } = grantsOf(patched(given, withoutGrant(given, other)));
      expect(new Set(named.keys())).toEqual(new Set(before.filter((key) => key !== keyOf(other))));
      expect([...plain.values()].flatMap(({ candidates: readings }) => readings.map(keyOf))).not.toContain(
        keyOf(other),
      );

      expect(sourceOf(patched(given, withSource(given, other)))).toEqual({ source: { ...other } });
      expect(sourceOf(patched(given, withSource(given, undefined)))).toBeUndefined();
    },
);

const message = fc.record({
  method: fc.constantFrom("GET", "POST", "DELETE"),
  target: fc.webPath(),
  body: fc.string(),
  namespace: fc.option(name, { nil: undefined }),
  key: fc.string(),
});

fuzz(
  "a signature is valid for its own request, and invalid if any part of the request differs",
  fc.tuple(message, message, fc.constantFrom("method", "target", "body", "namespace", "key"), fc.string()),
  () =>
    ([sent, other, part, junk]) => {
      const keyOfMessage = ({ key }: typeof sent) => Buffer.from(sha256(key), "hex");
      const now = 1_800_000_000;
      const signed = authHeaders(
        { key: keyOfMessage(sent), namespace: sent.namespace },
        { ...sent, bodySha256: sha256(sent.body) },
        now,
      );
      const passes = (got: typeof sent, headers = signed) =>
        unlessRejected(HttpError as never, () =>
          new Verification({ method: got.method, url: got.target, headers }, now * 1000)
            .update(Buffer.from(got.body))
            .match([{ key: keyOfMessage(got), namespace: got.namespace }]),
        ) !== undefined;
      expect(passes({ ...sent, [part]: other[part] })).toBe(other[part] === sent[part]);
      for (const header of ["x-fission-auth-signature", "x-fission-auth-timestamp"])
        expect(passes(sent, { ...signed, [header]: junk })).toBe(false);
    },
);
