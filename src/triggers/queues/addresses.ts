/** IP addresses in one spelling, and lists of ranges. */
import { BlockList, isIP, SocketAddress } from "node:net";

/** An IPv4-mapped address reaches the IPv4 address, so it is given as that. `undefined` for what is no address. */
export function canonicalAddress(text: string): string | undefined {
  const [address = ""] = text.split("%");
  if (isIP(address) !== 6) return isIP(address) === 4 ? address : undefined;
  return new SocketAddress({ address, family: "ipv6" }).address.replace(/^::ffff:(?=[\d.]+$)/, "");
}

const familyOf = (address: string) => (isIP(address) === 4 ? "ipv4" : "ipv6");

function parseRange(text: string): { address: string; bits: number } | undefined {
  const [, address = "", bits] = /^([^/%]+)\/(\d{1,3})$/.exec(text) ?? [];
  const most = { 4: 32, 6: 128 }[isIP(address)] ?? -1;
  return Number(bits) <= most ? { address, bits: Number(bits) } : undefined;
}

export function isRange(text: string): boolean {
  return parseRange(text) !== undefined;
}

/** Says whether a canonical address is in one of the entries that are CIDRs. */
export function inRanges(entries: string[]): (address: string) => boolean {
  const list = new BlockList();
  for (const { address, bits } of entries.flatMap((entry) => parseRange(entry) ?? []))
    list.addSubnet(address, bits, familyOf(address));
  return (address) => list.check(address, familyOf(address));
}

/** With the unspecified addresses, which reach this host too. */
export const isLoopback = inRanges(["127.0.0.0/8", "0.0.0.0/8", "::1/128", "::/128"]);

export function hostAndPort(host: string, port: number): string {
  return `${host.includes(":") ? `[${host}]` : host}:${port}`.toLowerCase();
}
