/** Lists the processes of this machine. */

import { succeed } from "./commands.ts";

/** Returns every process that is not a zombie. */
export async function processes() {
  const rows = (await succeed(["ps", "-A", "-o", "pid=,ppid=,stat=,args="]))
    .trim()
    .split("\n")
    .map((line) => line.trim().split(/\s+/));
  return rows
    .filter(([, , state]) => !state?.startsWith("Z"))
    .map(([pid, parent, , ...args]) => ({
      pid: Number(pid),
      parent: Number(parent),
      command: args.join(" "),
    }));
}

/** Returns the process `root` and all of its descendants. */
export async function processTreeOf(root: number) {
  const all = await processes();
  const tree = all.filter(({ pid }) => pid === root);
  for (const member of tree) tree.push(...all.filter(({ parent }) => parent === member.pid));
  return tree;
}
