/** Normalizes IP addresses, and matches them against CIDR ranges. */

import { BlockList, isIP, SocketAddress } from "node:net";

/**
 * Returns the normal form of an IP address, or `undefined` if the text is not one. An IPv4-mapped IPv6
 * address is returned as IPv4, because that is the host it reaches.
 */
export function canonicalAddress(text: string): string | undefined {
  const [address = ""] = text.split("%");
  if (isIP(address) !== 6) return isIP(address) === 4 ? address : undefined;
  return new SocketAddress({ address, family: "ipv6" }).address.replace(/^::ffff:(?=[\d.]+$)/, "");
}

const familyOf = (address: string) => (isIP(address) === 4 ? "ipv4" : "ipv6");
const widthOf = (address: string) => ({ 4: 32, 6: 128 })[isIP(address)] ?? -1;

function parseRange(text: string): { address: string; bits: number } | undefined {
  const [, address = "", bits] = /^([^/%]+)\/(\d{1,3})$/.exec(text) ?? [];
  return Number(bits) <= widthOf(address) ? { address, bits: Number(bits) } : undefined;
}

export function isRange(text: string): boolean {
  return parseRange(text) !== undefined;
}

/**
 * Returns a function that tests whether a canonical address is in one of the CIDRs. Other entries are
 * ignored.
 */
export function inRanges(entries: string[]): (address: string) => boolean {
  const list = new BlockList();
  for (const { address, bits } of entries.flatMap((entry) => parseRange(entry) ?? []))
    list.addSubnet(address, bits, familyOf(address));
  return (address) => list.check(address, familyOf(address));
}

/** Tests for a loopback address. The unspecified addresses count too, because they also reach this host. */
export const isLoopback = inRanges(["127.0.0.0/8", "0.0.0.0/8", "::1/128", "::/128"]);

/** Returns whether every address of `inner` is in `outer`. Each is a CIDR or a single address. */
export function rangeContains(outer: string, inner: string): boolean {
  const [a, b] = [outer, inner].map((text) => parseRange(isIP(text) ? `${text}/${widthOf(text)}` : text));
  if (!a || !b || isIP(a.address) !== isIP(b.address) || a.bits > b.bits) return false;
  return inRanges([`${a.address}/${a.bits}`])(b.address);
}

export function hostAndPort(host: string, port: number): string {
  return `${host.includes(":") ? `[${host}]` : host}:${port}`.toLowerCase();
}
