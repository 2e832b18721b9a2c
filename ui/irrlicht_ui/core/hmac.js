/**
 * Implements HMAC-SHA-256 (RFC 2104, FIPS 180-4), since plain HTTP pages have no `crypto.subtle`.
 */

const BLOCK_BYTES = 64;

/** @type {number[]} */
const PRIMES = [];
for (let candidate = 2; PRIMES.length < 64; candidate += 1) {
  if (PRIMES.every((prime) => candidate % prime !== 0)) PRIMES.push(candidate);
}
/**
 * Return the first 32 bits of the fractional part of `root`.
 * @param {number} root
 */
const getFractionBits = (root) => ((root % 1) * 2 ** 32) | 0;
const INITIAL_HASH = PRIMES.slice(0, 8).map((prime) => getFractionBits(Math.sqrt(prime)));
const ROUND_CONSTANTS = PRIMES.map((prime) => getFractionBits(Math.cbrt(prime)));

/**
 * Encode bytes as lower-case hexadecimal.
 * @param {Uint8Array} bytes
 */
export const toHex = (bytes) => Array.from(bytes, (b) => b.toString(16).padStart(2, "0")).join("");

/**
 * Return the HMAC of `text` under `secret`, in hexadecimal.
 * @type {(secret: string, text: string) => string}
 */
export function computeHmac(secret, text) {
  const encoder = new TextEncoder();
  const secretBytes = encoder.encode(secret);
  const key = new Uint8Array(BLOCK_BYTES);
  key.set(secretBytes.length > BLOCK_BYTES ? computeSha256([...secretBytes]) : secretBytes);
  const inner = computeSha256([...key.map((byte) => byte ^ 0x36), ...encoder.encode(text)]);
  return toHex(computeSha256([...key.map((byte) => byte ^ 0x5c), ...inner]));
}

/** @param {number[]} bytes */
function computeSha256(bytes) {
  const padded = new Uint8Array(Math.ceil((bytes.length + 9) / BLOCK_BYTES) * BLOCK_BYTES);
  padded.set([...bytes, 0x80]);
  const input = new DataView(padded.buffer);
  input.setUint32(padded.length - 4, bytes.length * 8);
  const digest = new DataView(new ArrayBuffer(32));
  for (const [i, word] of INITIAL_HASH.entries()) digest.setInt32(4 * i, word);
  for (let offset = 0; offset < padded.length; offset += BLOCK_BYTES) {
    compressBlock(digest, new DataView(padded.buffer, offset));
  }
  return new Uint8Array(digest.buffer);
}

/** @type {(digest: DataView, block: DataView) => void} */
function compressBlock(digest, block) {
  /** @type {(word: number, bits: number) => number} */
  const rotate = (word, bits) => (word >>> bits) | (word << (32 - bits));
  const schedule = new DataView(new ArrayBuffer(4 * ROUND_CONSTANTS.length));
  let state = INITIAL_HASH.map((_, i) => digest.getInt32(4 * i));
  for (const [i, constant] of ROUND_CONSTANTS.entries()) {
    /**
     * Return the word of the message schedule that is `distance` rounds before this one.
     * @param {number} distance
     */
    const getWord = (distance) => schedule.getInt32(4 * (i - distance));
    if (i < 16) schedule.setInt32(4 * i, block.getInt32(4 * i));
    else {
      const s0 = rotate(getWord(15), 7) ^ rotate(getWord(15), 18) ^ (getWord(15) >>> 3);
      const s1 = rotate(getWord(2), 17) ^ rotate(getWord(2), 19) ^ (getWord(2) >>> 10);
      schedule.setInt32(4 * i, getWord(16) + s0 + getWord(7) + s1);
    }
    const [a = 0, b = 0, c = 0, d = 0, e = 0, f = 0, g = 0, h = 0] = state;
    const choice = (e & f) ^ (~e & g);
    const t1 = h + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) + choice + constant + getWord(0);
    const t2 = (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
    state = [(t1 + t2) | 0, a, b, c, (d + t1) | 0, e, f, g];
  }
  for (const [i, word] of state.entries()) digest.setInt32(4 * i, digest.getInt32(4 * i) + word);
}
