import { succeed } from "./commands.ts";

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

export async function familyOf(root: number) {
  const all = await processes();
  const family = all.filter(({ pid }) => pid === root);
  for (const member of family) family.push(...all.filter(({ parent }) => parent === member.pid));
  return family;
}
