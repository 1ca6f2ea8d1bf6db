/** Asks the API server what a user or ServiceAccount is allowed to do. */

import type { KubeClient } from "../../src/kube/client.ts";

/** Returns the user name of a ServiceAccount. */
export const accountOf = (name: string, namespace: string) => `system:serviceaccount:${namespace}:${name}`;

/** Returns the result of a SubjectAccessReview. Without a namespace, the review is for the whole cluster. */
export async function isAuthorized(
  kube: KubeClient,
  user: string,
  resourceAttributes: {
    verb: string;
    resource: string;
    subresource?: string;
    group?: string;
    namespace?: string;
    name?: string;
  },
): Promise<boolean> {
  const groups = ["system:authenticated", "system:serviceaccounts"];
  const review = await kube.json<{ status: { allowed: boolean } }>({
    method: "POST",
    target: "/apis/authorization.k8s.io/v1/subjectaccessreviews",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ spec: { user, groups, resourceAttributes } }),
  });
  return review.status.allowed;
}

/** Applies a RoleBinding as `user` in a dry run. Returns "allowed", or the API server's error message. */
export function tryBinding(
  kube: KubeClient,
  user: string,
  binding: { namespace: string; role: string; subject: object },
) {
  const { namespace, role, subject } = binding;
  const roleRef = { apiGroup: "rbac.authorization.k8s.io", kind: "ClusterRole", name: role };
  const name = role.startsWith("cladding-") ? role : "cladding-tenant-router";
  return kube
    .json({
      method: "PATCH",
      target: `/apis/rbac.authorization.k8s.io/v1/namespaces/${namespace}/rolebindings/${name}?dryRun=All&fieldManager=test&force=true`,
      headers: { "content-type": "application/apply-patch+yaml", "impersonate-user": user },
      body: JSON.stringify({
        apiVersion: "rbac.authorization.k8s.io/v1",
        kind: "RoleBinding",
        metadata: { name },
        roleRef,
        subjects: [subject],
      }),
    })
    .then(
      () => "allowed",
      (error: Error) => error.message,
    );
}
