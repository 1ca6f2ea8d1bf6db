import { expect, onTestFinished, test } from "vitest";
import { scratch, succeed, words } from "../../../test/support/commands.ts";
import { Environments, Functions } from "../../api/kinds.ts";
import type { SpecEntry, Specs } from "./model.ts";
import { OwnerAnnotation, ownershipOf, type ClusterObject } from "./ownership.ts";

const deployment = { name: "shop", uid: "1" };

async function checkout(remote?: string) {
  const folder = scratch();
  onTestFinished(() => folder.remove());
  const git = (line: string) => succeed(words(`git ${line}`), { cwd: folder.dir });
  await git("init");
  if (remote) await git(`remote add origin ${remote}`);
  return { dir: folder.dir, git };
}

/** Each set of specs includes the Environment `node`. */
function specsIn(dir: string, ...functions: string[]): Specs {
  const entry = (kind: SpecEntry["kind"], name: string): SpecEntry => ({
    kind,
    object: { metadata: { namespace: "team", name }, spec: {} },
    source: { file: "", lineOf: () => 1 },
  });
  const entries = [entry(Environments, "node"), ...functions.map((name) => entry(Functions, name))];
  return { dir, deployment, entries, uploads: [] };
}

async function applied(specs: Specs): Promise<ClusterObject[]> {
  const { origin } = await ownershipOf(specs, []);
  const annotations = {
    [OwnerAnnotation.name]: deployment.name,
    [OwnerAnnotation.uid]: deployment.uid,
    [OwnerAnnotation.origin]: origin,
  };
  return specs.entries.map(({ kind, object }) => ({
    kind,
    object: {
      spec: {},
      metadata: { name: "", ...object.metadata, uid: "", resourceVersion: "", annotations },
    },
  }));
}

async function owned(specs: Specs, found: ClusterObject[]): Promise<string[]> {
  const ownership = await ownershipOf(specs, found);
  return found.flatMap(({ object }) => (ownership.isOwn(object) ? object.metadata.name : []));
}

test.each(["https://job:token@git.example.test/team/shop", "ssh://git@git.example.test:2222/team/shop.git/"])(
  "a clone of %s in another folder owns what it has renamed",
  async (remote) => {
    const [laptop, job] = await Promise.all([
      checkout("git@git.example.test:team/shop.git"),
      checkout(remote),
    ]);
    const found = await applied(specsIn(laptop.dir, "cart"));
    expect(await owned(specsIn(job.dir, "basket"), found)).toEqual(["node", "cart"]);
  },
);

test("another repository in the same folder owns nothing of the first", async () => {
  const { dir, git } = await checkout("git@git.example.test:team/shop.git");
  const found = await applied(specsIn(dir, "cart"));
  await git("remote set-url origin git@git.example.test:team/blog.git");
  expect(await owned(specsIn(dir, "post"), found)).toEqual([]);
});

test("without a remote, a moved folder is recognized by an object in common, but not by an Environment", async () => {
  const [before, after] = await Promise.all([checkout(), checkout()]);
  const found = await applied(specsIn(before.dir, "cart", "old"));
  expect(await owned(specsIn(after.dir, "cart"), found)).toEqual(["node", "cart", "old"]);
  expect(await owned(specsIn(after.dir), found)).toEqual([]);
  expect(await owned(specsIn(after.dir), await applied(specsIn(before.dir)))).toEqual(["node"]);
});
