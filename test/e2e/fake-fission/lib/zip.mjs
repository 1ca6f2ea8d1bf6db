/** A minimal zip reader and writer: files and their modes, stored or deflated, under 4 GiB. */

import { Buffer } from "node:buffer";
import { mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { crc32, deflateRawSync, inflateRawSync } from "node:zlib";

const [LOCAL, CENTRAL, END] = ["PK\x03\x04", "PK\x01\x02", "PK\x05\x06"];

/** @param {Buffer} bytes */
export const isZip = (bytes) => bytes.toString("latin1", 0, 4) === LOCAL;

/** @param {Buffer} zip @param {string} folder */
export function extract(zip, folder) {
  const end = zip.lastIndexOf(END);
  for (let left = zip.readUInt16LE(end + 10), at = zip.readUInt32LE(end + 16); left > 0; left--) {
    const name = zip.toString("utf8", at + 46, at + 46 + zip.readUInt16LE(at + 28));
    const [path, local] = [join(folder, name), zip.readUInt32LE(at + 42)];
    if (!`${path}/`.startsWith(`${folder}/`)) throw new Error(`${name} leaves the archive`);
    const start = local + 30 + zip.readUInt16LE(local + 26) + zip.readUInt16LE(local + 28);
    const data = zip.subarray(start, start + zip.readUInt32LE(at + 20));
    if (!name.endsWith("/")) {
      mkdirSync(dirname(path), { recursive: true });
      const mode = zip.readUInt16LE(at + 40) & 0o777 || 0o644;
      writeFileSync(path, zip.readUInt16LE(at + 10) === 0 ? data : inflateRawSync(data), { mode });
    }
    at += 46 + zip.readUInt16LE(at + 28) + zip.readUInt16LE(at + 30) + zip.readUInt16LE(at + 32);
  }
}

/** Little-endian 16-bit fields. @param {number[]} values */
const shorts = (...values) => Buffer.from(values.flatMap((value) => [value & 0xff, value >>> 8]));

/** @param {number[]} values */
const longs = (...values) => shorts(...values.flatMap((value) => [value & 0xffff, value >>> 16]));

/** Zips a folder's contents, or one file. @param {string} path */
export function archive(path) {
  const isFolder = statSync(path).isDirectory();
  const root = isFolder ? path : dirname(path);
  const entries = isFolder ? readdirSync(path, { recursive: true, encoding: "utf8" }) : [basename(path)];
  const files = entries.filter((each) => statSync(join(root, each)).isFile());
  let [body, directory] = [Buffer.alloc(0), Buffer.alloc(0)];
  for (const file of files) {
    const [name, content] = [Buffer.from(file), readFileSync(join(root, file))];
    const data = deflateRawSync(content);
    // Version needed, UTF-8 names, deflated, the first moment of 1980; checksum and sizes; no extra field.
    const header = [
      shorts(20, 0x800, 8, 0, 0x21),
      longs(crc32(content), data.length, content.length),
      shorts(name.length, 0),
    ];
    const placement = [shorts(0, 0, 0, 0, statSync(join(root, file)).mode), longs(body.length)];
    directory = Buffer.concat([
      directory,
      Buffer.from(CENTRAL),
      shorts(0x314),
      ...header,
      ...placement,
      name,
    ]);
    body = Buffer.concat([body, Buffer.from(LOCAL), ...header, name, data]);
  }
  const totals = [shorts(0, 0, files.length, files.length), longs(directory.length, body.length), shorts(0)];
  return Buffer.concat([body, directory, Buffer.from(END), ...totals]);
}
