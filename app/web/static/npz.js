// Uncompressed NumPy archives, as a Map from names to arrays.
// An array is {shape, data}: floats in C order, or a list of strings. One that came as whole
// numbers or as truth values also has that `type`, in which it is written back.

const MAGIC = [0x93, ...new TextEncoder().encode("NUMPY"), 1, 0];
const STORES = new Map([
  ["<f4", Float32Array],
  ["<f8", Float64Array],
  ["<i8", BigInt64Array],
  ["|b1", Uint8Array],
]);
const utf8 = new TextDecoder();

const CRC_TABLE = Uint32Array.from({ length: 256 }, (_, byte) => {
  for (let bit = 0; bit < 8; bit++) byte = byte & 1 ? 0xedb88320 ^ (byte >>> 1) : byte >>> 1;
  return byte;
});

export function decode(buffer) {
  const view = new DataView(buffer);
  const u16 = (at) => view.getUint16(at, true);
  const u32 = (at) => view.getUint32(at, true);
  const end = buffer.byteLength - 22;
  const arrays = new Map();
  for (let left = u16(end + 10), entry = u32(end + 16); left > 0; left--) {
    const name = utf8.decode(new Uint8Array(buffer, entry + 46, u16(entry + 28)));
    const local = u32(entry + 42);
    const start = local + 30 + u16(local + 26) + u16(local + 28);
    arrays.set(name.slice(0, -".npy".length), decodeArray(view, start, u32(entry + 24)));
    entry += 46 + u16(entry + 28) + u16(entry + 30) + u16(entry + 32);
  }
  return arrays;
}

export function encode(arrays) {
  const members = [];
  const directory = [];
  for (const [name, array] of arrays) {
    const file = new TextEncoder().encode(`${name}.npy`);
    const parts = encodeArray(array);
    const size = length(parts);
    // Version 2.0, UTF-8 names, stored, 1 January 1980.
    const shared = [
      u16s(20, 0x800, 0, 0, 33),
      u32s(crc32(parts), size, size),
      u16s(file.length, 0),
    ];
    const place = u32s(0, length(members));
    directory.push(u32s(0x02014b50), u16s(20), ...shared, u16s(0, 0, 0), place, file);
    members.push(u32s(0x04034b50), ...shared, file, ...parts);
  }
  const counts = u16s(0, 0, arrays.size, arrays.size);
  const end = [u32s(0x06054b50), counts, u32s(length(directory), length(members)), u16s(0)];
  return new Blob([...members, ...directory, ...end], { type: "application/x-npz" });
}

function decodeArray(view, start, size) {
  const body = start + 10 + view.getUint16(start + 8, true);
  const header = utf8.decode(view.buffer.slice(start + 10, body));
  const shape = (header.match(/'shape': \((.*?)\)/)[1].match(/\d+/g) ?? []).map(Number);
  const bytes = view.buffer.slice(body, start + size);
  const [, type, kind, width] = header.match(/'descr': '(.(\w)(\d+))'/);
  if (STORES.has(type)) {
    const data = new (STORES.get(type))(bytes);
    return kind === "f" ? { shape, data } : { shape, type, data: Float64Array.from(data, Number) };
  }
  if (kind !== "U") throw new Error(`An array has the unknown type ${type}.`);
  const codes = new Uint32Array(bytes);
  const text = (_, i) =>
    String.fromCodePoint(...codes.subarray(i * width, (i + 1) * width).filter(Boolean));
  return { shape, data: Array.from({ length: codes.length / width || 1 }, text) };
}

function encodeArray({ shape, data, type }) {
  let values = type ? STORES.get(type).from(data, type === "<i8" ? BigInt : Number) : data;
  type ??= data instanceof Float64Array ? "<f8" : "<f4";
  if (Array.isArray(data)) {
    const codes = data.map((text) => Array.from(text, (letter) => letter.codePointAt(0)));
    const width = Math.max(1, ...codes.map((letters) => letters.length));
    [type, values] = [`<U${width}`, new Uint32Array(width * codes.length)];
    codes.forEach((letters, i) => values.set(letters, i * width));
  }
  const sizes = shape.map((size) => `${size},`).join("");
  const fields = `{'descr': '${type}', 'fortran_order': False, 'shape': (${sizes}), }`;
  const padded = fields.padEnd(Math.ceil((fields.length + 11) / 64) * 64 - 11) + "\n";
  return [Uint8Array.from(MAGIC), u16s(padded.length), new TextEncoder().encode(padded), values];
}

function crc32(parts) {
  let crc = ~0;
  for (const part of parts) {
    const bytes = new Uint8Array(part.buffer, part.byteOffset, part.byteLength);
    for (let i = 0; i < bytes.length; i++) crc = CRC_TABLE[(crc ^ bytes[i]) & 255] ^ (crc >>> 8);
  }
  return ~crc;
}

const u16s = (...values) => Uint16Array.from(values);
const u32s = (...values) => Uint32Array.from(values);
const length = (parts) => parts.reduce((sum, part) => sum + part.byteLength, 0);
