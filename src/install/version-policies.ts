/** The admission checks for versions, their Packages and aliases. */

import { MAX_UNSHORTENED_NAME } from "../api/function-target.ts";
import { FunctionAliases, FunctionVersions, Packages } from "../api/kinds.ts";
import { GROUP, Label } from "../api/names.ts";
import type { Manifest } from "../kube/kinds.ts";
import type { Kind } from "../kube/objects.ts";
import { cel, policyWithBinding, type Check } from "./cel.ts";

/**
 * Returns the CEL that tests whether `name` is the name of a version of `spec.functionName`. CEL cannot compute the
 * hash in a shortened name, so any hash passes.
 */
function isVersionName(name: string, sequence = "'[0-9]+'"): string {
  const fn = "object.spec.functionName";
  const prefix = `(size(${fn}) <= ${MAX_UNSHORTENED_NAME} ? ${fn} : ${fn}.substring(0, 46) + '-[0-9a-f]{8}')`;
  return `${name}.matches('^' + ${prefix} + '-v' + ${sequence} + '$')`;
}

const IS_LABEL_VALUE = "size(object.metadata.name) <= 63 && !object.metadata.name.contains('.')";

/** These checks run only when the spec is new or has changed. */
export const VERSION_CHECKS: Check[] = [
  ["oldObject == null", "a published FunctionVersion is immutable: publish a new version instead"],
  [
    `${IS_LABEL_VALUE} && ${isVersionName("object.metadata.name", "string(object.spec.sequence)")}`,
    "the name of a FunctionVersion must be <functionName>-v<sequence>",
  ],
  [
    "object.spec.snapshot.?InvokeStrategy.?ExecutionStrategy.?ExecutorType.orValue('') != 'container' || has(object.spec.snapshot.podspec)",
    "spec.snapshot.podspec is required for the container executor",
  ],
];

/** A version that does not exist is accepted, because a restore may bring it later. The alias's status reports it. */
export const ALIAS_CHECKS: Check[] = [
  [IS_LABEL_VALUE, "the name of a FunctionAlias has at most 63 characters, and no dot"],
  [
    `!${isVersionName("object.metadata.name")}`,
    "a FunctionAlias may not be named <functionName>-v<number>, because that is the name of a version",
  ],
  ...["version", "secondaryVersion"].map((field): Check => [
    `object.spec.?${field}.orValue('') == '' || ${isVersionName(`object.spec.${field}`)}`,
    `spec.${field} must name a version of spec.functionName, as <functionName>-v<number>`,
  ]),
];

const IS_OWNED_BY_VERSION = `oldObject.metadata.?ownerReferences.orValue([]).exists(o, o.kind == ${cel(FunctionVersions.kind)})`;

export const VERSION_PACKAGE_CHECK: Check = [
  `oldObject == null || !(${IS_OWNED_BY_VERSION} || ` +
    `oldObject.metadata.name == oldObject.metadata.?labels[?${cel(Label.functionVersion)}].orValue('') + '-pkg')`,
  "this Package holds the code of a published FunctionVersion, and is immutable: change the Function's own Package",
];

/**
 * The checks against deletion prevent mistakes, and are no security boundary. They exempt a namespace that is being
 * deleted, and a request that names the object's UID, as the garbage collector's does.
 */
function deletionsOf({ plural }: Kind) {
  const rule = { apiGroups: [GROUP], apiVersions: ["v1"], operations: ["DELETE"], resources: [plural] };
  const isExempt =
    "namespaceObject.metadata.?deletionTimestamp.hasValue() || dyn(request).?options.?preconditions.?uid.hasValue()";
  return {
    failurePolicy: "Ignore",
    matchConstraints: { resourceRules: [rule] },
    variables: [{ name: "isExempt", expression: isExempt }],
  };
}

/** Returns the policies that keep a user from deleting a version that an alias names, or a version's code. */
export function versionDeletionPolicies(): Manifest[] {
  const named = [
    "spec.?version",
    "spec.?secondaryVersion",
    "?status.?resolvedVersion",
    "?status.?resolvedSecondaryVersion",
  ]
    .map((field) => `params.${field}.orValue('')`)
    .join(", ");
  return [
    // The API server evaluates this policy once for each alias in the request's namespace.
    ...policyWithBinding(
      "cladding-version-deletion",
      {
        ...deletionsOf(FunctionVersions),
        paramKind: { apiVersion: FunctionAliases.apiVersion, kind: FunctionAliases.kind },
        validations: [
          {
            expression: `variables.isExempt || !(oldObject.metadata.name in [${named}])`,
            messageExpression:
              "'FunctionVersion ' + oldObject.metadata.name + ' is still referenced by FunctionAlias ' + " +
              "params.metadata.name + '. Move or delete the alias first'",
            reason: "Forbidden",
          },
        ],
      },
      { selector: {}, parameterNotFoundAction: "Allow" },
    ),
    // Fission's `package delete --orphan` would otherwise delete the code of every version.
    ...policyWithBinding("cladding-version-package-deletion", {
      ...deletionsOf(Packages),
      validations: [
        {
          expression: `variables.isExempt || !${IS_OWNED_BY_VERSION}`,
          message:
            "this Package holds the code of a FunctionVersion. Delete the version or its Function instead",
          reason: "Forbidden",
        },
      ],
    }),
  ];
}
